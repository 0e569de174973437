"""Which voice a training saves, and how much noise it speaks with.

It is the one most like the speaker among those that are about as clear as the start, not clearly
less clear than any other, and not much worse in predicted MOS.
"""

import logging
import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voxloom.data.cuts import Cut
from voxloom.evaluation.candidates import TOLERATED_WER, USELESS_WER, Errors, Part, Sample, Scores
from voxloom.evaluation.decoding import PAUSE_SECONDS, ModelRunner, respell
from voxloom.evaluation.judge import Judge
from voxloom.evaluation.model_selection import Cause, Selection, described, errors_of_each, joinable
from voxloom.evaluation.voice_scores import VoiceScorer
from voxloom.families.synthesizer import AudioBackend, Resynthesized
from voxloom.scoring.summary import format_figures
from voxloom.text.g2p.lexicon import as_written
from voxloom.text.normalize import Normalizer
from voxloom.text.words import split_words
from voxloom.util.errors import count
from voxloom.util.files import Record

log = logging.getLogger(__name__)
JOINED_SECONDS = 16  # so that a run and its last utterance fit a judge's window of 30 s
LISTENED = 16  # utterances of each corpus whose similarity and MOS are scored
TOLERATED_MOS = 0.3
# Less noise gives duller speech, which no score shows, so it must gain more than this.
LEVEL = {"similarity": 0.01, "mcd": 0.1}
# A blend sounds better than the tuned weights, which DNSMOS does not hear (docs/synthesis.md).
BLEND_MARGIN = 3  # times LEVEL


class Voice(NamedTuple):
    """A candidate, and its scores on valid."""

    share: float
    sampling: dict[str, float]
    errors: Scores
    figures: dict[str, float]

    def likeness(self, metric: str) -> float:
        return self.figures[metric] * (-1 if metric == "mcd" else 1)


def acceptable(sample: Sample, voices: Sequence[Voice], start: Voice | None) -> list[Voice]:
    """Those that are clear enough and sound well enough. It is never empty."""

    def is_clear(voice: Voice) -> bool:
        behind = sample.difference(voice.errors, clearest.errors)
        if behind.mean > max(TOLERATED_WER, 0 if is_start_unclear else behind.margin):
            return False
        parts = start.errors if start else {}
        changes = (sample.difference(voice.errors, parts, [part]) for part in parts)
        return all(change.mean <= max(TOLERATED_WER, change.standard_error) for change in changes)

    def sounds_well(voice: Voice) -> bool:
        least = min(start.figures["mos"], voice.figures["real_mos"]) if start else 0
        return voice.figures["mos"] >= least - TOLERATED_MOS

    clearest = min(voices, key=lambda voice: sample.value(voice.errors))
    # As in a new language. The start then sets no bound, and a small valid split hardly sets one.
    lag = sample.difference((start or clearest).errors, clearest.errors)
    is_start_unclear = lag.mean > max(TOLERATED_WER, lag.margin)
    clear = list(filter(is_clear, voices)) or [clearest]
    return list(filter(sounds_well, clear)) or clear


def choose(sample: Sample, voices: Sequence[Voice], start: Voice | None) -> Voice:
    """Of voices that are level: the one nearest the start, and then the earliest in `voices`.

    A blend needs only to come near.
    """
    rivals = acceptable(sample, voices, start)
    metric = next(key for key in LEVEL if all(key in voice.figures for voice in rivals))

    def within(margin: float, among: Sequence[Voice]) -> list[Voice]:
        best = max(voice.likeness(metric) for voice in among)
        return [voice for voice in among if voice.likeness(metric) >= best - margin]

    level = LEVEL[metric]
    near = [voice for voice in within(BLEND_MARGIN * level, rivals) if voice.share]
    share = min(voice.share for voice in [*within(level, rivals), *near])
    return within(level, [voice for voice in rivals if voice.share == share])[0]


class VoiceSelection(Selection):
    """The choice for a voice, with a recogniser as its judge."""

    def run(self, speakers: tuple[str, ...]) -> Record:
        experiment, self._metric = self._experiment, "wer"
        self._scorers: dict[str, VoiceScorer] = {}  # by corpus, for all candidates
        shares, family = self._shares, experiment.family
        if not self._cuts:
            return self._record(shares[-1], "Valid has no audio that was not trained on")
        sample, voices, start = self._sample(), list[Voice](), None
        usual = family.decode()
        if experiment.start:
            runner = ModelRunner.of_start(self._project, self._name, usual, self._device)
            usual, start = runner.saved_settings, self._voice(sample, runner, 0, {})
            # Asked for several voices, a model that lacks one of them is no answer.
            lacks_speakers = len(speakers) > 1 and set(speakers) - set(runner.backend.spec.speakers)
            voices += [start] * (0 in shares and not lacks_speakers)
        choices = [choice | experiment.own_sampling for choice in family.sampling_choices(usual)]
        choices = [c for place, c in enumerate(choices) if c not in choices[:place]] or [{}]
        for share in filter(None, reversed(shares)):
            folder = self._write(share)
            runner = ModelRunner(self._project, self._name, folder, usual, self._device, None)
            for choice in choices:
                voices.append(self._voice(sample, runner, share, choice))
                rivals = acceptable(sample, voices, start)
                is_start_clear = any(voice is start for voice in rivals)
                if is_start_clear and rivals[-1] is voices[-1]:  # less noise would only be duller
                    break
            if not is_start_clear:  # as in a new language, where a blend with it is of no use
                break
        chosen = choose(sample, voices, start)
        table = [
            {"share": voice.share, "corpus": part.corpus, "long_audio": False}
            | {"score": round(sample.value(voice.errors, [part]), 6), "decode": voice.sampling}
            | {figure: round(value, 4) for figure, value in voice.figures.items()}
            for voice in voices
            for part in voice.errors
        ]
        outcome = {"metric": "wer", "candidates": table, "decode": chosen.sampling}
        said = self._messages(sample, chosen, voices, start)
        return self._record(chosen.share, "") | said | outcome

    def _messages(
        self, sample: Sample, chosen: Voice, voices: list[Voice], start: Voice | None
    ) -> Record:
        def scores(voice: Voice) -> str:
            shown = {k: v for k, v in voice.figures.items() if k in ("similarity", "mos")}
            return ", ".join([self._shown(sample.value(voice.errors)), *format_figures(shown)])

        if chosen.share:
            what = f"is {described(chosen.share)}" if start else "speaks"
            before = f" Its start has {scores(start)}." if start else ""
            saved = f"The saved voice {what}{_with(chosen)}"
            return {"message": f"{saved}: on valid, {scores(chosen)}.{before}"}
        if not (tuned := [voice for voice in voices if voice.share]):
            return self._start_kept("better voice", Cause("`blends` names no other."))
        best = min(tuned, key=lambda voice: sample.value(voice.errors))
        cure = "Check the transcripts, add audio, or start from a voice nearer the speaker's pitch."
        if sample.value(best.errors) >= USELESS_WER:
            cure = "The judge understands neither. Check `text.language`, then train for longer."
        size = count(sum(map(len, self._cuts.values())), "utterance")
        found = (
            f"On {size} it has {scores(chosen)}, and the clearest tuned voice has {scores(best)}."
        )
        return self._start_kept("better voice", Cause(f"{found} {cure}"))

    def _words(self, cut: Cut, language: str = "") -> list[str]:
        scored = Normalizer(self._experiment.text).scored
        return split_words(scored(as_written(cut.text), language or cut.language))

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self._project, self._name, "valid", self._device, may_approximate=True)

    def _voice(
        self, sample: Sample, runner: ModelRunner, share: float, sampling: dict[str, float]
    ) -> Voice:
        backend, errors, figures = runner.backend, {}, defaultdict(list)
        assert isinstance(backend, AudioBackend)
        settings = runner.saved_settings.model_copy(update=sampling)
        for corpus, cuts in self._cuts.items():
            rows = list(backend.remake(runner.model, cuts, settings))
            errors[Part(corpus)] = self._word_errors(rows, backend.sample_rate)
            scorer = self._scorers[corpus] = self._scorers.get(corpus) or VoiceScorer(backend, cuts)
            for row in rows[:: -(-len(rows) // LISTENED)]:
                for figure, value in ({"mcd": row.figures["mcd"]} | scorer.figures(row)).items():
                    figures[figure].append(value)
        means = {figure: statistics.fmean(values) for figure, values in figures.items()}
        voice, wer = Voice(share, sampling, errors, means), self._shown(sample.value(errors))
        name = (described(share) if self._experiment.start else "the voice") + _with(voice)
        log.info(
            'Experiment "%s", %s: %s.', self._name, name, ", ".join([wer, *format_figures(means)])
        )
        return voice

    def _word_errors(self, rows: list[Resynthesized], rate: int) -> Errors:
        """Utterances are heard in runs, so that a judge with a fixed window pads less."""
        made, judge = {row.cut.id: row.made for row in rows}, self._judge
        groups = list(joinable([row.cut for row in rows], JOINED_SECONDS))
        languages = [judge.language(group[0]) for group in groups]
        pause = 0, round(PAUSE_SECONDS * rate)
        joined = (
            np.concatenate([np.pad(made[cut.id], pause) for cut in group]) for group in groups
        )
        texts = judge.texts(list(joined), rate, languages)
        scored, said, records = Normalizer(self._experiment.text).scored, [], []
        for group, language, text in zip(groups, languages, texts, strict=True):
            said.append([self._words(cut, language) for cut in group])
            reference = " ".join(scored(as_written(cut.text), language) for cut in group)
            records.append(
                {"reference": reference, "hypothesis": scored(text, language), "language": language}
            )
        respell(records)
        heard = (record["hypothesis"] for record in records)
        return np.concatenate(list(map(errors_of_each, said, heard)))


def _with(voice: Voice) -> str:
    values = " and ".join(f"`{key}` {value:g}" for key, value in voice.sampling.items())
    return f" with {values}" * bool(values)
