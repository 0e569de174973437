"""The recogniser that listens to an experiment's generated audio."""

from collections.abc import Sequence
from functools import cache

from voxloom.api.offline_recognizer import OfflineRecognizer
from voxloom.audio.samples import Samples, resample
from voxloom.data.cuts import Cut
from voxloom.evaluation.decoding import corpus_sample
from voxloom.project.project import Project
from voxloom.text.languages import is_language


class Judge:
    """It has no language model, which would guess at unclear words."""

    def __init__(
        self, project: Project, name: str, split: str, device: str, may_approximate: bool = False
    ) -> None:
        self._project, self._name, self._split = project, name, split
        experiment = project.experiments[name]
        folder = project.references.folder(experiment.recognizer or "")
        self._recognizer = recognizer = OfflineRecognizer(folder, device, may_approximate)
        self.rate = recognizer.rate
        self._default_language = experiment.text.language or experiment.tokens.language
        self._language_id = cache(
            lambda corpus: recognizer.with_languages(corpus_sample(project, corpus))
        )

    def language(self, cut: Cut) -> str:
        """Its own, or else the experiment's, or else what the judge finds in its corpus."""
        if is_language(cut.language):
            return cut.language
        corpus, _ = self._project.origin_of(self._name, self._split, cut.id)
        return self._default_language or self._language_id(corpus)(cut).language

    def texts(self, audio: Sequence[Samples], rate: int, languages: Sequence[str]) -> list[str]:
        resampled = [resample(samples, rate, self.rate) for samples in audio]
        return self._recognizer.texts(resampled, languages)
