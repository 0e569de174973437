"""Run a model on an experiment's scored utterances, and keep what it gives for other jobs.

Selection scores the start and the model that it then saves, and many experiments share a start.
So each result is cached under the weights, the settings and the audio that gave it.
"""

import hashlib
import itertools
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxloom.audio.samples import Samples
from voxloom.config.base import Settings
from voxloom.data.cuts import FORMAT, Cut, read_cuts
from voxloom.data.preprocess import samples_of
from voxloom.families.backend import backend_for
from voxloom.families.language_id import LANGUAGE_ID_POOL
from voxloom.families.layer_cache import LayerCache
from voxloom.families.recognizer import RecognizerBackend
from voxloom.families.spec import ModelSpec
from voxloom.project.inputs import pretrained_spec
from voxloom.project.project import VERSIONS, Project
from voxloom.project.references import folder_name
from voxloom.scoring.written_form import Transcripts, respelled
from voxloom.text.languages import is_language, script_of
from voxloom.text.normalize import Normalizer
from voxloom.util import hashing, locks
from voxloom.util.files import Record, read_records, record_writer
from voxloom.util.terminal import tracked

PAUSE_SECONDS = 0.3  # between utterances that are joined


def scored_cuts(project: Project, name: str, split: str) -> Iterator[Cut]:
    """With several corpora, their ids are `corpus/id`."""
    corpora = project.corpora_with(name, split)
    return (
        cut._replace(id=f"{corpus}/{cut.id}") if len(corpora) > 1 else cut
        for corpus in corpora
        for cut in read_cuts(project.paths.manifest(corpus, split))
    )


def corpus_sample(project: Project, corpus: str) -> Iterator[Cut]:
    """Cuts from every split, so that language identification gives all splits the same answer."""
    for split in project.config.corpora[corpus].all_splits:
        cuts = read_cuts(project.paths.manifest(corpus, split))
        yield from itertools.islice(cuts, LANGUAGE_ID_POOL)


def _sample_key(project: Project, corpus: str) -> str:
    return hashing.key([cut.audio_digest for cut in corpus_sample(project, corpus)])


def respell(records: list[Record]) -> None:
    """Respell hypotheses to match their references' written form. The original is `literal`."""
    for key, literal in ("hypothesis", "literal"), ("heard_in_real", "literal_in_real"):
        rows = [record for record in records if key in record]
        texts = [Transcripts(row["reference"], row[key], row["language"]) for row in rows]
        for row, text in zip(rows, respelled(texts), strict=True):
            row[literal], row[key] = row[key], text


def list_keys(cuts: Sequence[Cut], *more: object) -> list[str]:
    """Cache keys for generated audio, where one utterance may be the prompt of another."""
    rows = [(cut.id, cut.audio_digest, cut.text, cut.speaker, cut.language) for cut in cuts]
    whole = hashing.key(rows, *more)
    return [f"{whole}-{position}" for position in range(len(cuts))]


class ModelRunner:
    """One saved model, with the `decode` settings that it is scored with."""

    def __init__(
        self,
        project: Project,
        name: str,
        folder: Path,
        settings: Settings,
        device: str,
        cache_folder: Path | None,
        spec: ModelSpec | None = None,
    ) -> None:
        self.project, self.name, self.settings, self.device = project, name, settings, device
        spec = spec or ModelSpec.load(folder)
        self.saved_settings = spec.settings.decode
        if spec.settings.family.role == "speaks":  # a voice has its own noise and speed
            saved = self.saved_settings.model_dump(exclude_defaults=True)
            self.settings = settings = type(settings)(
                **saved | project.experiments[name].own_decode
            )
        spec = spec.for_decoding(settings)
        self.backend = backend_for(spec, project.references.folder)
        self.backend.layer_cache = LayerCache(project.layer_cache(name))
        self.model = self.backend.load(folder, device)
        if isinstance(self.backend, RecognizerBackend):
            self.backend.prepare(settings)
        # The files of a language model or of hotwords are no part of the key.
        self._cache_folder = None if getattr(settings, "is_fused", False) else cache_folder
        self._sample_key = cache(partial(_sample_key, project))
        self._language_id: dict[str, Callable[[Cut], Cut]] = {}
        self.seconds = 0.0  # that all its results took to compute, cached or not

    @classmethod
    def of_start(
        cls, project: Project, name: str, settings: Settings, device: str
    ) -> "ModelRunner":
        """The model that the experiment starts from, as `train: false` would score it."""
        reference = project.experiments[name].start
        assert reference
        folder = project.references.folder(reference)
        spec = pretrained_spec(project, name, reference)
        shared = project.paths.decoding_cache(folder_name(reference))
        return cls(project, name, folder, settings, device, shared, spec)

    @cached_property
    def _key(self) -> str:
        digest, spec = hashlib.sha256(), self.backend.spec
        for name, values in sorted(self.model.state_dict().items()):
            digest.update(name.encode())
            digest.update(values.cpu().reshape(-1).view(torch.uint8).numpy().data)
        return hashing.key(
            *(VERSIONS["decode"], digest.hexdigest(), self.settings, self.device),
            *(spec.settings.described(), spec.speakers, round(spec.longest_seconds, 2)),
            *(spec.tokenizer.symbols, spec.tokenizer.normalizer.settings),
        )

    def cached(
        self, keys: Sequence[str], compute: Callable[[list[int]], list[Record]]
    ) -> list[Record]:
        """A result for each key. `compute` gets the positions of those that no job has yet."""
        folder, known = self._cache_folder, dict[str, Record]()
        # A second job with the same work waits for the first, and then has none left.
        lock = folder and folder / f".{hashing.key(self._key, list(keys))}.lock"
        with locks.locked(lock) if lock else nullcontext():
            for part in sorted(folder.glob(f"{self._key}-*.jsonl.gz")) if folder else ():
                with suppress(OSError, EOFError, ValueError, zlib.error):  # it is computed again
                    known |= next(read_records(part), {}).get("results", {})
            if missing := [position for position, key in enumerate(keys) if key not in known]:
                new = dict(zip((keys[row] for row in missing), compute(missing), strict=True))
                known |= new
                if folder:
                    part = folder / f"{self._key}-{hashing.key(list(new))}.jsonl.gz"
                    with record_writer(part) as write:
                        write({"format": FORMAT, "results": new})
        results = [dict(known[key]) for key in keys]
        self.seconds += sum(result.pop("seconds", 0) for result in results)
        return results

    def transcribe(self, split: str, cuts: Sequence[Cut], label: str) -> list[Record]:
        """A recogniser's record for each cut, with its texts as they are scored."""
        backend = self._recognizer

        def decode(labelled: list[list[Cut]]) -> Iterable[str]:
            decoded = backend.decode(self.model, (cut for (cut,) in labelled), self.settings)
            return tracked((text for _, text in decoded), label, labelled.__len__)

        return self._records(split, [[cut] for cut in cuts], decode)

    def transcribe_joined(self, split: str, groups: Sequence[list[Cut]]) -> list[Record]:
        """A record for each group of a manifest's cuts, which is heard as one recording."""
        backend = self._recognizer
        pause = np.zeros(round(PAUSE_SECONDS * backend.sample_rate), np.float32)

        def joined(cuts: list[Cut]) -> Samples:
            audio = (samples_of(cut, backend.sample_rate, backend.features) for cut in cuts)
            return np.concatenate([part for samples in audio for part in (samples, pause)])

        def decode(labelled: list[list[Cut]]) -> Iterable[str]:
            languages = [cuts[0].language for cuts in labelled]
            return backend.texts(self.model, list(map(joined, labelled)), languages, self.settings)

        return self._records(split, groups, decode, "joined")

    @property
    def _recognizer(self) -> RecognizerBackend[Any]:
        assert isinstance(self.backend, RecognizerBackend)
        return self.backend

    def _records(
        self,
        split: str,
        groups: Sequence[list[Cut]],
        decode: Callable[[list[list[Cut]]], Iterable[str]],
        kind: str = "",
    ) -> list[Record]:
        """A cut's language is its own, or else the experiment's, or else detected in its corpus."""
        project, text = self.project, self.project.experiments[self.name].text
        default = getattr(self.settings, "language", None) or text.language

        def corpus_of(cut: Cut) -> str:
            return project.origin_of(self.name, split, cut.id)[0]

        def key_of(cut: Cut) -> object:
            named = cut.language if is_language(cut.language) else default
            language = named or (self._sample_key(corpus_of(cut)), script_of(cut.text))
            return cut.audio_digest, cut.language, language

        def with_language(cut: Cut) -> Cut:
            if default:
                return cut if is_language(cut.language) else cut._replace(language=default)
            if (corpus := corpus_of(cut)) not in self._language_id:
                self._language_id[corpus] = self._recognizer.with_languages(
                    self.model, corpus_sample(project, corpus), self.settings
                )
            return self._language_id[corpus](cut)

        def clock() -> float:  # the speed is that of a run with nothing cached
            return time.perf_counter() + self.backend.layer_cache.seconds_saved

        def compute(positions: list[int]) -> list[Record]:
            labelled = [list(map(with_language, groups[position])) for position in positions]
            began = clock()
            texts = list(decode(labelled))
            seconds = (clock() - began) / len(texts)
            return [
                {"text": text, "language": cuts[0].language, "seconds": seconds}
                for cuts, text in zip(labelled, texts, strict=True)
            ]

        keys = [f"{hashing.number(kind, *map(key_of, cuts)):x}" for cuts in groups]
        scored, records = Normalizer(text).scored, []
        for cuts, result in zip(groups, self.cached(keys, compute), strict=True):
            language = result["language"]
            records.append(
                {
                    "id": cuts[0].id,
                    "reference": " ".join(scored(cut.text, language) for cut in cuts),
                    "hypothesis": scored(result["text"], language),
                    "speaker": cuts[0].speaker,
                    "language": language,
                }
            )
        respell(records)
        return records
