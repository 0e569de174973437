"""Score a fine-tuning's candidates on valid, each as it would be saved, and explain the choice."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import kaldialign
import numpy as np

from voxloom.data.cuts import Cut, read_cuts
from voxloom.evaluation.candidates import (
    BROAD_HOURS,
    USELESS_WER,
    Errors,
    Part,
    Sample,
    Scores,
    choose,
    needs_smaller_step,
)
from voxloom.evaluation.decoding import ModelRunner, list_keys, scored_cuts
from voxloom.families.model_folder import SELECTION_FORMAT
from voxloom.families.synthesizer import AudioBackend
from voxloom.project.leaks import Leaks, model_data
from voxloom.project.presets import prepared_hours
from voxloom.project.project import Project
from voxloom.project.references import folder_name
from voxloom.project.sweeps import FIGURES
from voxloom.scoring.error_rates import error_rates
from voxloom.text.languages import script_of
from voxloom.text.normalize import Normalizer
from voxloom.text.words import split_words
from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, count, duration, some
from voxloom.util.files import Record
from voxloom.util.terminal import DETAIL

log = logging.getLogger(__name__)
LONG_SECONDS = 120  # of audio that is joined
ROWS_CHECKED = 16  # of train, for transcripts that are not of their audio
UNRELATED_WER, RELATED_WER = 0.75, 0.6
_GAP = ""


class Cause(NamedTuple):
    """Why the start was kept. A model card names no corpus, which may bear its speaker's name."""

    text: str  # `{corpora}` stands for those at fault
    corpora: str = ""


class Selection:
    """The choice for one experiment. `write` saves the candidate with a share, and says where."""

    def __init__(
        self, project: Project, name: str, write: Callable[[float], Path], device: str
    ) -> None:
        self._project, self._name, self._write, self._device = project, name, write, device
        self._experiment = experiment = project.experiments[name]
        # The default search, so that a change of `decode` changes no model.
        self._settings = experiment.family.decode()
        self._is_recognizer = experiment.family.role == "recognizes"
        self._metric = "wer" if self._is_recognizer else ""
        self._cuts, self._hours = self._valid_sample(), prepared_hours(project, name)
        self._shares = experiment.blends_for(self._hours)
        reference = experiment.start or ""
        self._label = reference if project.references.is_on_hub(reference) else Path(reference).name

    def run(self, speakers: tuple[str, ...]) -> Record:
        """The contents of selection.json. `speakers` are those that the tuned model has."""
        shares = self._shares
        if not self._cuts:
            return self._record(
                shares[-1], "Valid has no transcribed audio that was not trained on"
            )
        try:
            runner = ModelRunner.of_start(self._project, self._name, self._settings, self._device)
        except VoxloomError as error:  # such as a model with no head, whose blends are of no use
            log.info("The start has no score. %s", error, extra=DETAIL)
            return self._record(shares[-1], f"{self._label} cannot be scored untuned")
        start = {part: self._errors(runner, part) for part in self._parts}
        if not self._metric:
            return self._record(shares[-1], f"A {self._experiment.model} has no score to go by")
        # Asked for several voices, a model that lacks one of them is no answer.
        lacks_speakers = len(speakers) > 1 and set(speakers) - set(runner.backend.spec.speakers)
        del runner
        sample, scored = self._sample(), dict[float, Scores]({0: start})
        may_stay = 0 in shares and not lacks_speakers
        for share in filter(None, shares):
            scored[share] = self._scores(share, sample, start if may_stay else None)
        least, rivals = min(filter(None, shares)), [share for share in scored if share or may_stay]
        is_unclear = may_stay and needs_smaller_step(sample, scored, self._hours)
        if is_unclear and least < 1 and not sample.harmed(scored[least], start):
            scored[least / 2], rivals = self._scores(least / 2, sample, start), [0, least / 2]
        scored = dict(sorted(scored.items()))
        for share, scores in scored.items():
            values = (f"{self._shown(sample.value(scores, [part]))} on {part}" for part in scores)
            log.info('Experiment "%s", %s: %s.', self._name, described(share), ", ".join(values))
        chosen = choose(sample, {share: scored[share] for share in rivals}, start)
        now, before = (self._shown(sample.value(scored[share])) for share in (chosen, 0))
        said = {
            "message": f"The saved model is {described(chosen)}: on valid, {now} against {before}."
        }
        if not chosen:
            said = self._start_kept("clearly better model", self._cause(sample, scored))
        table = [
            {"share": share, "corpus": part.corpus, "long_audio": part.is_long}
            | {"score": round(sample.value(scores, [part]), 6)}
            for share, scores in scored.items()
            for part in scores
        ]
        return self._record(chosen, "") | said | {"metric": sample.metric, "candidates": table}

    def _start_kept(self, lacking: str, cause: Cause) -> Record:
        kept = f"Fine-tuning gave no {lacking}, so the saved model is its start"
        named, nameless = (cause.text.format(corpora=c) for c in (cause.corpora, "a corpus"))
        return {
            "message": f"{kept}, {self._label}, unchanged. {named}",
            "card_note": f"{kept}, unchanged. {nameless}",
        }

    def _record(self, share: float, why: str) -> Record:
        message = f"{why}, so the saved model is {described(share)}."
        return {
            "format": SELECTION_FORMAT,
            "start": self._label,
            "share": share,
            "message": message,
        }

    def _valid_sample(self) -> dict[str, list[Cut]]:
        """Up to `valid_seconds` of each corpus, by a hash, in the order that joins them."""
        project, name, cuts = self._project, self._name, defaultdict(list)
        leaks = Leaks(project, name, "valid", model_data(project, name))
        for cut in scored_cuts(project, name, "valid"):
            if cut not in leaks:
                cuts[project.origin_of(name, "valid", cut.id)[0]].append(cut)
        limit, sample = self._experiment.train_of(self._experiment.trainings[0]).valid_seconds, {}
        for corpus, members in cuts.items():
            members.sort(key=lambda cut: hashing.number(cut.audio_digest))
            if self._experiment.is_judged:  # a second take of a text would be spoken just the same
                members = list({(cut.text, cut.speaker): cut for cut in members}.values())
            starts = itertools.accumulate((cut.duration for cut in members), initial=0.0)
            taken = [cut for cut, start in zip(members, starts, strict=False) if start < limit]
            sample[corpus] = sorted(taken, key=lambda cut: (_language(cut), cut.speaker))
        return sample

    @property
    def _parts(self) -> list[Part]:
        """Long audio comes first: it has less padding, and is where a tuning does most harm."""
        kinds = (True, False) if self._is_recognizer else (False,)
        return [Part(corpus, is_long) for is_long in kinds for corpus in self._cuts]

    def _sample(self) -> Sample:
        trained, sizes, speakers = self._project.corpora_with(self._name, "train"), {}, {}
        for corpus, cuts in self._cuts.items():
            sizes[corpus] = [len(self._words(cut)) if self._metric == "wer" else 1 for cut in cuts]
            speakers[corpus] = [cut.named_speaker for cut in cuts]
        is_doubted = self._hours < self._experiment.preset.budget.hours_for_a_gain
        guards = frozenset(self._cuts.keys() - trained)
        may_forget = self._experiment.family.forgets and not guards and self._hours < BROAD_HOURS
        return Sample(self._metric, sizes, speakers, guards, is_doubted, may_forget)

    def _words(self, cut: Cut, language: str = "") -> list[str]:
        scored = Normalizer(self._experiment.text).scored
        return split_words(scored(cut.text, language or cut.language))

    def _scores(self, share: float, sample: Sample, start: Scores | None) -> Scores:
        """It stops at a part on which the candidate is clearly worse than `start`."""
        project, name, scores = self._project, self._name, {}
        cache = project.paths.decoding_cache(folder_name(name))
        runner = ModelRunner(project, name, self._write(share), self._settings, self._device, cache)
        for part in self._parts:
            scores[part] = self._errors(runner, part)
            if start and sample.harmed(scores, start):
                break
        return scores

    def _errors(self, runner: ModelRunner, part: Part) -> Errors:
        cuts = self._cuts[part.corpus]
        if isinstance(backend := runner.backend, AudioBackend):

            def generate(_: list[int]) -> list[Record]:
                return [row.figures for row in backend.remake(runner.model, cuts, self._settings)]

            rows = runner.cached(list_keys(cuts), generate)
            self._metric = next((metric for metric in FIGURES if metric in rows[0]), "")
            return np.array([row.get(self._metric, 0.0) for row in rows])
        if part.is_long:
            groups = list(joinable(cuts, LONG_SECONDS))
            records = runner.transcribe_joined("valid", groups)
        else:
            groups = [[cut] for cut in cuts]
            records = runner.transcribe("valid", cuts, f"choosing the model of {self._name}")
        by_group = (
            errors_of_each([self._words(cut, row["language"]) for cut in group], row["hypothesis"])
            for group, row in zip(groups, records, strict=True)
        )
        return np.concatenate(list(by_group))

    def _shown(self, value: float) -> str:
        return FIGURES[self._metric].format(value)

    def _cause(self, sample: Sample, scored: dict[float, Scores]) -> Cause:
        """The likeliest reason why nothing beat the start, and what to try."""
        start, tuned = scored[0], {share: scored[share] for share in scored if share}
        if self._is_recognizer and (mismatch := self._mismatch(sample.value(start))):
            return mismatch
        harmed = {share: sample.harmed(scores, start) for share, scores in tuned.items()}
        parts = {part for parts in harmed.values() for part in parts}
        values = [sample.value(scores) for share, scores in tuned.items() if not harmed[share]]
        before, hours = sample.value(start), self._hours
        if not values and (guards := {part.corpus for part in parts} & sample.guards):
            return Cause(
                "Tuning made it clearly worse on {corpora}, which is not trained on. "
                "Give that corpus a share above 0, or lower `lr`.",
                some(sorted(guards)),
            )
        if sample.metric == "wer" and min([before, *values]) >= USELESS_WER:
            return Cause(
                "Neither it nor the tuned model can transcribe valid yet. Check the transcripts, "
                "then raise `epochs` or add audio."
            )
        if values and min(values) < before:
            size = count(sum(map(len, self._cuts.values())), "utterance")
            return Cause(
                f"The best candidate has {self._shown(min(values))} against {self._shown(before)}, "
                f"which on {size} may be chance. Add audio to train and to valid."
            )
        if hours < self._experiment.preset.budget.hours_for_a_gain:
            little = f"{duration(3600 * hours)} of audio is too little to expect a gain."
            return Cause(f"{little} Add more.")
        if not values:
            return Cause(
                "Tuning made it clearly worse on {corpora}. Check that train is like valid and "
                "that its transcripts are right, then try a lower `lr`.",
                some(sorted(map(str, parts))),
            )
        return Cause(
            "Nothing that it learned from train helps on valid. Add audio that is like valid."
        )

    def _mismatch(self, valid_wer: float) -> Cause | None:
        """Whether the start hears in train's first rows what their transcripts say."""
        project, name = self._project, self._name
        runner = ModelRunner.of_start(project, name, self._settings, self._device)
        corpora = project.corpora_with(name, "train")
        for corpus in corpora:
            rows = itertools.islice(
                read_cuts(project.paths.manifest(corpus, "train")), ROWS_CHECKED
            )
            cuts = [cut._replace(id=f"{corpus}/{cut.id}") if corpora[1:] else cut for cut in rows]
            records = runner.transcribe("train", cuts, f"checking {corpus}")
            texts, heard = ([row[key] for row in records] for key in ("reference", "hypothesis"))
            if (in_place := _wer(texts, heard)) < UNRELATED_WER:
                continue
            found = f"Its WER on the first rows of train in {{corpora}} is {in_place:.0%}"
            slips = {"next": _wer(texts[:-1], heard[1:]), "previous": _wer(texts[1:], heard[:-1])}
            if slips[side := min(slips, key=slips.__getitem__)] < RELATED_WER:
                return Cause(
                    f"The transcripts seem to have slipped by one row. {found}, and "
                    f"{slips[side]:.0%} when each text is paired with the {side} row's audio. "
                    "Mend the list, and run again.",
                    f'corpus "{corpus}"',
                )
            if valid_wer < RELATED_WER:
                return Cause(
                    f"The transcripts of train seem not to belong to their audio. {found}, and "
                    f"{valid_wer:.0%} on valid. `audit` finds such rows.",
                    f'corpus "{corpus}"',
                )
        return None


def described(share: float) -> str:
    if 0 < share < 1:
        return f"a blend with {share:.0%} of the tuned weights"
    return "the tuned one" if share else "the start"


def _wer(references: list[str], hypotheses: list[str]) -> float:
    pairs = list(zip(references, hypotheses, strict=True))
    return error_rates(pairs, with_interval=False)["wer"] if pairs else 1.0


def _language(cut: Cut) -> tuple[str, str]:
    return cut.language, script_of(cut.text)


def joinable(cuts: list[Cut], seconds: float) -> Iterator[list[Cut]]:
    """Runs of utterances in one language. Each ends once it has this many seconds."""
    for _, run in itertools.groupby(cuts, _language):
        group: list[Cut] = []
        for cut in run:
            group.append(cut)
            if sum(member.duration for member in group) >= seconds:
                yield group
                group = []
        yield from [group] * bool(group)


def errors_of_each(references: list[list[str]], hypothesis: str) -> Errors:
    """The errors of one transcript of several utterances. An insertion is of the one before it."""
    owners = [number for number, words in enumerate(references) for _ in words] or [0]
    errors, position = np.zeros(len(references)), -1
    said = [word for words in references for word in words]
    for ours, theirs in kaldialign.align(said, split_words(hypothesis), _GAP):
        position += ours != _GAP
        errors[owners[max(0, position)]] += ours != theirs
    return errors
