"""The Python interface to a saved text-to-speech model."""

import itertools
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from unicodedata import normalize

import numpy as np

from voxloom.api.recognizer import Word
from voxloom.audio.samples import AudioError, Samples, open_audio, read_audio, resample
from voxloom.config.load import validate
from voxloom.data.preprocess import conditioned
from voxloom.families.settings import read_model_yaml
from voxloom.families.spec import ModelSpec
from voxloom.project.loading import find_model
from voxloom.project.tokenizers import read_lexicon
from voxloom.text.tokenizers.phonemes import Sentence
from voxloom.util.errors import VoxloomError, did_you_mean, some
from voxloom.util.terminal import without_colours

if TYPE_CHECKING:  # it loads torch, which a refusal need not wait for
    from voxloom.families.synthesizer import Request, SynthesizerBackend

LONGEST_PROMPT_SECONDS = 30
LONGEST_TEXT = 1_000_000  # characters: about twenty hours of speech


class Synthesizer:
    """Turns text into speech with a saved model, given its folder."""

    def __init__(
        self,
        folder: str | PathLike[str],
        device: str = "cpu",
        *,
        lexicon: str | PathLike[str] | None = None,
        **decode: Any,
    ) -> None:
        """`lexicon` adds to the model's own. `decode` takes its keys, such as `speed=1.2`."""
        settings = read_model_yaml(model_dir := find_model(folder))[0]
        if settings.family.role != "speaks":
            raise VoxloomError(f"{folder} holds a {settings.model}, which does not speak.")
        readings = read_lexicon(Path(lexicon) if lexicon else None)
        saved = settings.decode.model_dump(exclude_defaults=True)
        overrides = {key: value for key, value in decode.items() if value is not None}
        self._decode = validate(
            settings.family.decode, saved | overrides, f"Speaking with a {settings.model}"
        )
        spec = ModelSpec.load(model_dir)
        from voxloom.families.backend import backend_for

        backend = cast("SynthesizerBackend[Any, Any]", backend_for(spec, find_model))
        self._backend, self._takes_prompt = backend, settings.family.needs_codec
        self._tokenizer = backend.tokenizer.with_lexicon(readings)
        self._model = backend.load(model_dir, device)
        self.sample_rate: int = backend.sample_rate
        self.speakers: list[str] = [name for name in spec.speakers if name]

    def synthesize(self, text: str, **options: Any) -> Samples:
        """Mono samples at `sample_rate`. It takes the options of `sentences`."""
        return np.concatenate(list(self.sentences(text, **options)))

    def sentences(
        self,
        text: str,
        *,
        speaker: str | None = None,
        prompt: str | PathLike[str] | None = None,
        prompt_text: str | None = None,
        language: str = "",
        phonemes: bool = False,
        seed: int = 0,
    ) -> Iterator[Samples]:
        """Yield each sentence's samples in turn. The whole text is checked before the first."""
        script, requests = self._planned(
            text, speaker, prompt, prompt_text, language, phonemes, seed
        )
        yield from self._backend.speak_sentences(self._model, requests, self._decode)
        if not script[-1].tokens:
            yield np.zeros(round((script[-1].pause or 0) * self.sample_rate), np.float32)

    def word_times(
        self, text: str, *, speaker: str | None = None, language: str = "", seed: int = 0
    ) -> list[Word]:
        """The time of each word in the audio that the same arguments give."""
        from voxloom.families.synthesizer import pause_before

        script, requests = self._planned(text, speaker, None, None, language, False, seed)
        words, now = [], 0.0
        for index, request in enumerate(requests):
            now += round(pause_before(requests, index) * self.sample_rate) / self.sample_rate
            seconds = self._backend.token_seconds(self._model, request, self._decode)
            times = list(itertools.accumulate(seconds, initial=now))
            for word, first, end in script[index].words:
                words.append(Word(word, round(times[first], 3), round(times[end], 3), None))
            now = times[-1]
        return words

    def _planned(
        self,
        text: str,
        speaker: str | None,
        prompt: str | PathLike[str] | None,
        prompt_text: str | None,
        language: str,
        phonemes: bool,
        seed: int,
    ) -> tuple[list[Sentence], list["Request"]]:
        from voxloom.families.synthesizer import Request

        if len(text) > LONGEST_TEXT:
            raise VoxloomError(f"The text is over {LONGEST_TEXT:,} characters long. Split it.")
        tokenizer, voice = self._tokenizer, self._speaker(speaker)
        prompt_audio, prompt_tokens = self._prompt(prompt, prompt_text), []
        for sentence in tokenizer.sentences(prompt_text, language, phonemes) if prompt_text else ():
            prompt_tokens += sentence
        script = tokenizer.script(without_colours(text), language, phonemes)
        spoken = (sentence for sentence in script if sentence.tokens)
        return script, [
            Request(sentence.tokens, seed, voice, prompt_audio, prompt_tokens, sentence.pause)
            for sentence in spoken
        ]

    def _speaker(self, name: str | None) -> str:
        known = self._backend.spec.speakers
        if name is None and (len(known) < 2 or "" in known):
            return min(known, default="")
        if name is None:
            raise VoxloomError(f"Name one of this model's speakers: {some(self.speakers, 20)}.")
        if name not in known:
            by_nfc = {normalize("NFC", known_name): known_name for known_name in known}
            name = by_nfc.get(normalize("NFC", name), name)
        if name not in known:
            hint = did_you_mean(name, self.speakers)
            cure = "Give a prompt instead." if self._takes_prompt else hint
            raise VoxloomError(f'This model has no speaker "{name}". {cure}')
        return name

    def _prompt(self, file: str | PathLike[str] | None, text: str | None) -> Samples:
        if not self._takes_prompt and (file or text):
            raise VoxloomError("This model takes no prompt. Choose a voice by its speaker's name.")
        if bool(file) != bool(text):
            raise VoxloomError("A prompt needs both its audio and its text.")
        if not file:
            return np.zeros(0, np.float32)
        with open_audio(path := Path(file)) as opened:
            max_samples = LONGEST_PROMPT_SECONDS * opened.samplerate
        samples, rate = read_audio(path, most=max_samples + 1)
        if not 0 < len(samples) <= max_samples:
            raise AudioError(path, "no prompt", f"give 3 to {LONGEST_PROMPT_SECONDS} s of speech")
        samples = resample(samples, rate, self.sample_rate)
        return conditioned(samples, self.sample_rate, self._backend.features)
