"""What the backends of all heads share: the encoder, shallow fusion, and decoding as a stream."""

import itertools
import logging
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.audio.fbank import FRAME_SECONDS, Fbank
from voxloom.audio.samples import Samples
from voxloom.families.asr.encoder_table import SUBSAMPLING
from voxloom.families.asr.encoders.base import Encoder, StreamingEncoder
from voxloom.families.asr.export import SHERPA_PREFIX, Graph, fits_zipformer_loader, write_graphs
from voxloom.families.asr.family import AsrFamily
from voxloom.families.asr.search.beam_search import Plan, Search
from voxloom.families.asr.search.fusion import Fusion, known_words
from voxloom.families.asr.settings import EncoderArch
from voxloom.families.backend import A
from voxloom.families.decode_settings import FusedDecode
from voxloom.families.exporting import HOTWORDS, SherpaLoader, Usage
from voxloom.families.lm_files import parse_hotwords, read_ngrams
from voxloom.families.recognizer import Emission, Frames, RecognizerBackend
from voxloom.families.spec import ModelSpec
from voxloom.text.g2p.verbalize import read_aloud
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.words import words_of
from voxloom.training.task import tensor_for
from voxloom.util.errors import VoxloomError, some
from voxloom.util.files import write_text
from voxloom.util.plugins import load_object

log = logging.getLogger(__name__)
HOTWORD_FILES = {"hotwords_file": HOTWORDS, "bpe_vocab": "bpe.vocab"}
MIN_LM_COVERAGE = 0.2  # of the unigram probability, on words that the tokens can spell


class Planner:
    """Turns `decode` settings into a search `Plan`, with its language model and hotwords loaded.

    It caches the last fusion, as tuning changes only its weights.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._fusion = tokenizer, lru_cache(1)(self._load)

    def __call__(self, settings: Any) -> Plan:
        if not settings.is_fused:
            return Plan(1 if settings.method == "greedy" else settings.beam)
        if (lm := settings.lm or None) and not lm.arpa:
            raise VoxloomError("A language model is estimated by the workflow. Here, give `arpa`.")
        factors = (lm.weights if lm else {}) | {"boost": 1}  # hotwords have their own
        weights: dict[str, Any] = {key: float(weight) for key, weight in factors.items()}
        fusion = self._fusion(lm and lm.arpa, settings.hotwords, settings.hotword_boost)
        return Plan(settings.beam, fusion._replace(**weights))

    def _load(
        self, path: Path | None, hotwords: Path | tuple[str, ...] | None, boost: float
    ) -> Fusion:
        symbols, lm = self._tokenizer.symbols, read_ngrams(path) if path else None
        alphabet = set("".join(words_of(" ".join(symbols[2:]))))
        if lm:
            probs = np.exp(lm.unigrams).tolist()
            words = known_words(lm)
            usable = sum(probs[word_id] for word, word_id in words.items() if alphabet >= {*word})
            if usable < MIN_LM_COVERAGE * sum(probs):
                raise VoxloomError(
                    f"The recogniser can spell few of the words in {path}. It must be of the same "
                    "language, and in Chinese, Japanese or Thai have each character as a word."
                )

        def is_spelled(phrase: str) -> bool:
            return bool(letters := "".join(words_of(phrase))) and alphabet >= set(letters)

        scored = self._tokenizer.normalizer.scored
        boosts: dict[str, float] = {}
        unspellable = []
        for hotword in parse_hotwords(hotwords):
            written = hotword.phrase
            phrase = scored(written if is_spelled(written) else read_aloud(written))
            unspellable += [] if is_spelled(phrase) else [written]
            wanted = boost if hotword.boost is None else hotword.boost
            boosts[phrase] = max(wanted, boosts.get(phrase, wanted))
        if unspellable:
            log.warning("The model's tokens cannot spell these hotwords: %s.", some(unspellable))
        return Fusion.of(symbols, lm, boosts)


class EncoderStream:
    """Feeds an encoder one window at a time, so the input's chunking cannot change the output."""

    def __init__(self, encoder: StreamingEncoder[Any]) -> None:
        self._encoder, self._state = encoder, encoder.start(1)
        mean_m = encoder.frontend.mean
        self._buffer_tm = mean_m.new_zeros(encoder.context, len(mean_m))

    def accept(self, fbank_tm: Tensor, last: bool = False) -> Iterator[Tensor]:
        """Yields (1, s, d) for each window that is now complete, or for all that remain."""
        encoder, size = self._encoder, self._encoder.window
        self._buffer_tm = torch.cat([self._buffer_tm, fbank_tm.to(self._buffer_tm)])
        while len(self._buffer_tm) >= size or (last and len(self._buffer_tm) > encoder.context):
            window_tm, self._buffer_tm = self._buffer_tm[:size], self._buffer_tm[encoder.hop :]
            frames = len(window_tm) - encoder.context
            window_btm = F.pad(window_tm, (0, 0, 0, size - len(window_tm)))[None]
            frames_b = torch.tensor([frames], device=window_tm.device)
            hidden_bsd, self._state = encoder.step(window_btm, frames_b, self._state)
            yield hidden_bsd[:, : max(0, math.ceil((frames - encoder.lost_frames) / SUBSAMPLING))]
        self._buffer_tm = self._buffer_tm.clone()  # a view would keep the whole chunk alive


class SearchStream:
    """The `TokenStream` of any streaming encoder and any search."""

    def __init__(self, encoder: StreamingEncoder[Any], search: Search) -> None:
        self._encoder, self._search = EncoderStream(encoder), search

    @torch.inference_mode()
    def accept(self, frames: Frames, last: bool = False) -> None:
        for hidden_bsd in self._encoder.accept(torch.from_numpy(frames.astype(np.float32)), last):
            self._search.advance(hidden_bsd, [hidden_bsd.shape[1]])

    def best(self, has_ended: bool = True) -> tuple[list[Emission], list[Emission]]:
        final, tentative = self._search.best(0, has_ended)
        return list(final), tentative


class AsrBackend(RecognizerBackend[A]):
    """A recogniser made of any encoder and the head of a subclass. A is the head's `arch`."""

    subsampling = SUBSAMPLING
    graph_names: tuple[str, ...] = ("model",)  # the names of its `graphs`

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        family = cast(AsrFamily, spec.settings.family)
        self.streams, self._encoder_builder = family.streaming, family.encoder_variant.build
        self.encoder_arch = cast(EncoderArch, spec.settings.arch)
        self.plan = Planner(spec.tokenizer)

    @abstractmethod
    def start_search(self, model: Any, size: int, settings: Any) -> Search:
        """A search over `size` utterances that takes their frames as they come."""

    @abstractmethod
    def graphs(self, model: Any) -> list[Graph]:
        """The ONNX files that the model is exported as."""

    def build_encoder(self) -> Encoder:
        return load_object(self._encoder_builder)(self.encoder_arch, self.features.mel_bins)

    def prepare(self, settings: Any) -> None:
        self.plan(settings)

    def encode(self, model: Any, samples: Samples) -> Tensor:
        fbank_tm = Fbank(self.sample_rate, self.features.mel_bins)(samples)
        inputs = (tensor_for(model, array) for array in (fbank_tm[None], np.array([len(fbank_tm)])))
        hidden_bsd, kept_b = model.encoder(*inputs)
        return hidden_bsd[0, : int(kept_b)]

    def search(
        self, model: Any, hidden_bsd: Tensor, kept_b: Tensor, settings: Any
    ) -> list[list[Emission]]:
        search = self.start_search(model, len(hidden_bsd), settings)
        return search.whole(hidden_bsd, kept_b)

    def transcribe(
        self, model: Any, inputs: Tensor, lengths_b: Tensor, settings: Any
    ) -> list[list[Emission]]:
        hidden_bsd, kept_b = model.encoder(inputs, lengths_b)
        return self.search(model, hidden_bsd, kept_b, settings)

    def open_stream(self, model: Any, settings: Any) -> SearchStream:
        return SearchStream(model.encoder, self.start_search(model, 1, settings))

    def facts(self) -> dict[str, float]:
        """A streaming model's worst latency: a segment's first sample waits for the segment, its
        look-ahead, and the part of the last analysis window that reaches past them."""
        if not self.streams:
            return {}
        features = self.features
        overhang = Fbank(features.sample_rate, features.mel_bins).margin / features.sample_rate
        waited = self.encoder_arch.latency_frames * SUBSAMPLING * FRAME_SECONDS
        return {"algorithmic_latency_ms": round(1000 * (waited + overhang), 1)}

    def export(self, folder: Path, output: Path) -> list[Path]:
        model = self.load(folder)
        files = write_graphs(model, self.graphs(model), self.features.sample_rate, folder, output)
        return files + self._write_hotwords(output) if self._exports_hotwords else files

    def export_names(self, folder: Path) -> list[str]:
        graphs = dict.fromkeys([self.graph_names[0], *self._sherpa_graphs.values()])
        hotwords = HOTWORD_FILES.values() if self._exports_hotwords else ()
        return [*(f"{name}.onnx" for name in graphs), "tokens.txt", *hotwords]

    @property
    def _is_ctc(self) -> bool:
        return len(self.graph_names) == 1

    @property
    def _sherpa_graphs(self) -> dict[str, str]:
        """By the loader's argument."""
        fits = fits_zipformer_loader(self.encoder_arch, self.features.mel_bins, self._is_ctc)
        first, graphs = self.graph_names[0], {name: name for name in self.graph_names}
        return graphs | {first: SHERPA_PREFIX + first} if self.streams and not fits else graphs

    @property
    def _exports_hotwords(self) -> bool:
        return bool(cast(FusedDecode, self.spec.settings.decode).hotwords) and not self._is_ctc

    def _write_hotwords(self, output: Path) -> list[Path]:
        """sherpa-onnx spells them by a vocabulary with scores, which favour our own spelling."""
        tokenizer, (phrases, vocabulary) = self.spec.tokenizer, HOTWORD_FILES.values()
        hotwords = parse_hotwords(cast(FusedDecode, self.spec.settings.decode).hotwords)
        spellable = [each for each in hotwords if not tokenizer.lacks(each.phrase)]
        tokens = [tokenizer.encode(each.phrase) for each in spellable]
        spelled = zip(spellable, map(tokenizer.decode, tokens), strict=True)
        lines = (each._replace(phrase=phrase).line for each, phrase in spelled)
        write_text(output / phrases, "".join(f"{line}\n" for line in lines))
        used = set(itertools.chain(*tokens))
        scores = (f"{s}\t{-1 if n in used else -10}\n" for n, s in enumerate(tokenizer.symbols))
        write_text(output / vocabulary, "".join(scores))
        return [output / phrases, output / vocabulary]

    def usage(self, folder: Path, to: str) -> Usage:
        files = {key: f"{name}.onnx" for key, name in self._sherpa_graphs.items()}
        files["tokens"] = "tokens.txt"
        options: dict[str, Any] = {
            "sample_rate": self.sample_rate,
            "feature_dim": self.features.mel_bins,
        }
        if self._is_ctc:
            method = "from_zipformer2_ctc" if self.streams else "from_zipformer_ctc"
        else:
            method, decode = "from_transducer", cast(Any, self.spec.settings.decode)
            if decode.method != "greedy":
                options |= {
                    "decoding_method": "modified_beam_search",
                    "max_active_paths": decode.beam,
                }
            if self._exports_hotwords:
                files, options = files | HOTWORD_FILES, options | {"modeling_unit": "bpe"}
        name = f"{'Online' if self.streams else 'Offline'}Recognizer.{method}"
        loader = SherpaLoader(name, files, options)
        return Usage(self.sample_rate, loader, has_hotwords=self._exports_hotwords)

    def token_tables(self, outputs: Iterable[str], *embeddings: str) -> dict[str, list[str]]:
        """`tables` for these linear output layers and embeddings."""
        keys = [f"{layer}.{part}" for layer in outputs for part in ("weight", "bias")]
        keys += [f"{layer}.weight" for layer in embeddings]
        return dict.fromkeys(keys, self.spec.tokenizer.symbols)
