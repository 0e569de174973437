"""VITS as one ONNX graph, and the files that Piper and sherpa-onnx need to read text for it."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from voxloom.families.onnx_export import save_graph
from voxloom.families.spec import ModelSpec
from voxloom.families.vits.family import VitsDecode
from voxloom.families.vits.model import Vits
from voxloom.families.vocoder.decoders import SpectralDecoder
from voxloom.families.vocoder.matrix_stft import GriffinLim
from voxloom.text.g2p import english, espeak, heteronyms
from voxloom.text.g2p.ipa import FROM_IPA, TONES
from voxloom.text.g2p.words import BREAK, PAUSES, Word, units_of
from voxloom.text.languages import language_code, language_tag
from voxloom.text.tokenizers.phonemes import END, START, PhonemeTokenizer
from voxloom.util.files import Record, write_json, write_text

log = logging.getLogger(__name__)

MARKS = ",.?!;:"


class _Inference(nn.Module):
    def __init__(self, model: Vits, bounds: Sequence[int]) -> None:
        super().__init__()
        self.model, self.bounds, decoder = model, bounds, model.decoder
        if isinstance(decoder, SpectralDecoder):
            self.griffin_lim = GriffinLim(decoder.spectra, decoder.iterations)

    def forward(
        self, tokens_1u: Tensor, lengths_1: Tensor, scales: Tensor, speaker_1: Tensor | None = None
    ) -> Tensor:
        model, (noise, length, duration_noise) = self.model, scales.unbind()
        if self.bounds:
            start_11, end_11 = (tokens_1u.new_full((1, 1), token) for token in self.bounds)
            tokens_1u, lengths_1 = torch.cat([start_11, tokens_1u, end_11], 1), lengths_1 + 2
        speaker_1s = model.speakers.weight if speaker_1 is None else model.speakers(speaker_1)
        speaker_b1s = speaker_1s[None]
        like_bu2 = tokens_1u[..., None].expand(-1, -1, 2).float()
        noise_bu2 = duration_noise * torch.randn_like(like_bu2)
        prior_bud, frames_u = model.prior(tokens_1u[0], speaker_b1s, noise_bu2, 1 / length)
        frames_u = frames_u * (torch.arange(tokens_1u.shape[1]) < lengths_1)
        ends_u = frames_u.cumsum(0)
        frames = ends_u[-1].clamp(min=2).item()
        torch._check(frames >= 2)
        path_t = (torch.arange(frames)[:, None] >= ends_u[:-1]).sum(1)
        prior_btd = prior_bud.index_select(1, path_t)
        noise_btd = noise * torch.randn_like(prior_btd.chunk(2, 2)[0])
        latent_btd = model.latent(prior_btd, speaker_b1s, noise_btd)
        if isinstance(model.decoder, SpectralDecoder):
            logs_btf = model.decoder.log_magnitudes(latent_btd, speaker_b1s)
            audio_n = self.griffin_lim(logs_btf[0].exp())
        else:
            audio_n = model.decoder(latent_btd, speaker_b1s)[0]
        speaker_1 = tokens_1u.new_zeros(1) if speaker_1 is None else speaker_1
        if model.equalizer:
            audio_n = model.equalizer(audio_n, speaker_1)
        if model.postfilter:
            audio_n = model.postfilter(audio_n, tokens_1u[0], frames_u, speaker_1)
        return audio_n[None, None]


def write_graph(
    model: Vits, metadata: dict[str, object], bounds: Sequence[int], path: Path
) -> None:
    """If there are `bounds`, the graph puts those two tokens around its input."""
    for layer in list(model.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")
    inputs = {"input": torch.zeros(1, 50, dtype=torch.long), "input_lengths": torch.tensor([50])}
    inputs["scales"] = torch.ones(3)
    if model.speakers.num_embeddings > 1:
        inputs["sid"] = torch.tensor([0])
    save_graph(
        model, _Inference(model, bounds).eval(), inputs, {"input": [1]}, ["output"], metadata, path
    )


class Runtimes:
    """Writes one voice's metadata, config, tokens and lexicon for Piper and sherpa-onnx."""

    def __init__(self, spec: ModelSpec, tokenizer: PhonemeTokenizer, sample_rate: int) -> None:
        self._spec, self._tokenizer, self._rate = spec, tokenizer, sample_rate
        self._settings, symbols = tokenizer.settings, tokenizer.symbols
        self._ids = {symbol: token for token, symbol in enumerate(symbols)}
        self._language = language_tag(self._settings.language or "")
        self._is_english = language_code(self._language) in ("", "en")
        is_usual = tokenizer.type == "phoneme" and language_code(self._language) in ("", "en", "zh")
        is_american = is_usual or (self._is_english and "-" not in self._language)
        self._voice = "en-us" if is_american else self._language
        has_tones = is_usual and not self._ids.keys().isdisjoint(TONES)
        self._has_pinyin = has_tones or self._settings.pinyin
        # sherpa-onnx's front end for Piper finds no Chinese words, and its others mark no bounds.
        self._is_pipers = self._settings.bounds and not self._has_pinyin
        graph_marks_bounds = self._settings.bounds and not self._is_pipers
        self.bounds_in_graph = [self._ids[START], self._ids[END]] if graph_marks_bounds else []
        self._has_english = tokenizer.type != "symbols" and (is_usual or self._is_english)

    def metadata(self) -> dict[str, object]:
        """The graph's metadata, which selects one of sherpa-onnx's text front ends.

        One marks a sentence's bounds as Piper does. `jieba` finds Chinese words, but knows English
        ones only in lower case. "Chinese" takes any case, and keeps every punctuation mark.
        """
        return {
            **{"model_type": "vits", "comment": "piper", "sample_rate": self._rate},
            **{"language": self._language if self._is_pipers else "Chinese", "voice": self._voice},
            **{"n_speakers": len(self._spec.speakers), "jieba": int(self._has_pinyin)},
            "add_blank": int(self._settings.blanks and not self._is_pipers),
            "punctuation": " ".join(MARKS),
        }

    def names(self, folder: Path) -> list[str]:
        """The names of the graph, after the saved model in `folder`, and of what `write` adds."""
        model = folder.resolve()
        graph = f"{model.parent.name if model.name == 'model' else model.name}.onnx"
        return [graph, f"{graph}.json", "tokens.txt", *["lexicon.txt"] * self._has_english]

    def write(self, graph: Path) -> list[Path]:
        config, tokens = graph.with_name(f"{graph.name}.json"), graph.with_name("tokens.txt")
        write_json(config, self._piper_config())
        lines = (f"{symbol} {token}\n" for symbol, token in self._sherpa_ids().items())
        write_text(tokens, "".join(lines))
        if self._has_pinyin:
            log.warning(
                "Piper speaks only this voice's English. sherpa-onnx speaks its Mandarin too, and "
                "needs the English in lower case."
            )
        if not self._has_english:
            log.warning("sherpa-onnx needs a lexicon, and Voxloom has none for this voice's text.")
            return [config, tokens]
        write_text(lexicon := graph.with_name("lexicon.txt"), "".join(self._lexicon()))
        return [config, tokens, lexicon]

    def _piper_config(self) -> Record:
        settings, decode = self._settings, self._spec.settings.decode
        assert isinstance(decode, VitsDecode)
        ids = {symbol: [token] for symbol, token in self._ids.items() if len(symbol) == 1}
        if self._tokenizer.type == "phoneme":
            ids |= self._from_ipa()
        ids |= {"_": [0] * settings.blanks} | ({} if self._is_pipers else {START: [], END: []})
        speakers = self._spec.speakers
        return {
            "audio": {"sample_rate": self._rate},
            "espeak": {"voice": {"en-gb": "en"}.get(self._voice, self._voice)},
            "phoneme_type": "text" if self._tokenizer.type == "symbols" else "espeak",
            "inference": {
                **{"noise_scale": decode.noise, "noise_w": decode.duration_noise},
                "length_scale": 1 / decode.speed,
            },
            **{"num_symbols": len(self._tokenizer), "num_speakers": len(speakers)},
            "speaker_id_map": {
                speaker: number for number, speaker in enumerate(speakers) if len(speakers) > 1
            },
            "phoneme_id_map": ids,
            "vowel_clusters": [list(symbol) for symbol in ids if len(symbol) > 1],
        }

    def _from_ipa(self) -> dict[str, list[int]]:
        """Piper has only espeak-ng's IPA. It joins the pairs in `vowel_clusters`, of any kind."""
        units = {" ": BREAK} | {f"{mark} ": "," for mark in ",;:"}
        units |= FROM_IPA if self._voice == "en-us" else {}
        mapped = {}
        for ipa, unit in units.items():
            tokens = [self._ids[symbol] for symbol in self._in_vocabulary([unit])]
            if self._settings.blanks:
                tokens = [item for token in tokens for item in (0, token)][1:]
            if tokens:
                mapped[ipa] = tokens
        return mapped

    def _in_vocabulary(self, units: Sequence[str]) -> list[str]:
        substitute = self._tokenizer.substitute
        return [nearest for unit in units for nearest in substitute(unit) or ()]

    def _sherpa_ids(self) -> dict[str, int]:
        if self._is_pipers:
            return {symbol: token for symbol, token in self._ids.items() if len(symbol) == 1}
        ids = {BREAK if symbol == " " else symbol: token for symbol, token in self._ids.items()}
        marks = {mark: ids.get(PAUSES[mark], ids.get(BREAK)) for mark in MARKS}
        return {mark: token for mark, token in marks.items() if token is not None} | ids

    def _lexicon(self) -> Iterator[str]:
        as_ipa = self._tokenizer.type == "espeak"
        has_break = BREAK in self._sherpa_ids()
        for text, words in self._entries().items():
            spoken = [
                unit
                for unit, _ in units_of(words, as_ipa, self._settings.pinyin)
                if unit not in PAUSES
            ]
            units = self._in_vocabulary(spoken)
            if self._is_pipers:
                yield f"{text} || {' '.join(''.join(units).split())}\n" * bool(units)
            elif units and " " not in text:
                is_apart = has_break and words[-1].kind != "pinyin"
                spelled = [unit.strip() or BREAK for unit in units] + [BREAK] * is_apart
                yield f"{text} {' '.join(spelled)}\n"

    def _entries(self) -> dict[str, list[Word]]:
        """One reading for each word: neither program looks at the words around it."""
        arpabet = {word: heteronyms.alone(word) for word in english.words()}
        entries = {text: [Word(text, phonemes, "arpabet")] for text, phonemes in arpabet.items()}
        if self._tokenizer.type == "espeak":
            size = f"{len(arpabet):,}"
            log.info("espeak-ng reads %s words for the lexicon, which takes a minute.", size)
            ipa = zip(arpabet, espeak.each_alone(list(arpabet), self._voice), strict=True)
            entries = {text: [Word(text, phonemes, "ipa")] for text, phonemes in ipa}
        if self._has_pinyin:
            from voxloom.text.g2p import mandarin

            for text, readings in mandarin.dictionary():
                pairs = zip(text, readings, strict=True)
                entries[text] = [Word(*pair, "pinyin", is_joined=True) for pair in pairs]
        read = self._tokenizer.read
        return entries | {entry.lower(): read(entry) for entry in self._tokenizer.lexicon}
