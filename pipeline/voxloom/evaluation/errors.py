"""`voxloom errors`: where does this model go wrong? It only reads the results."""

import bisect
import heapq
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import kaldialign

from voxloom.config.columns import column_name
from voxloom.corpus.formats import other_columns
from voxloom.corpus.utterance_table import QUALITIES, read_utterances
from voxloom.data.cuts import Cut, read_cuts
from voxloom.evaluation.compare import require_wer
from voxloom.project.project import Project
from voxloom.scoring.summary import score_line
from voxloom.text.g2p.lexicon import as_written
from voxloom.text.normalize import Normalizer
from voxloom.text.words import split_words
from voxloom.util.errors import DamagedFileError, VoxloomError, count, did_you_mean, shortened
from voxloom.util.files import Record, read_records
from voxloom.workflow.integrity import RUN_AGAIN, read_scores
from voxloom.workflow.job import job_id
from voxloom.workflow.schedule import Schedule

COMMONEST = 20
DURATIONS = (2, 5, 10, 20)
DURATION_NAMES = ("under 2 s", "2 to 5 s", "5 to 10 s", "10 to 20 s", "20 s or more")
MOST_VALUES = 30  # a column with more is shown only when asked for
GROUPS_SHOWN, MISTAKES_SHOWN = 10, 8
LONGEST_WORD, LONGEST_LABEL, LONGEST_DIFF = 40, 120, 700  # in characters, as they are shown


@dataclass
class Utterance:
    """A scored utterance. `labels` are its speaker, its corpus and so on."""

    id: str
    reference: str
    hypothesis: str
    seconds: float | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """Each word said and the word heard for it. One is empty for a deletion or an insertion."""
        return list(kaldialign.align(split_words(self.reference), split_words(self.hypothesis), ""))

    @cached_property
    def words(self) -> int:
        return sum(bool(said) for said, _ in self.pairs)

    @cached_property
    def errors(self) -> int:
        return sum(said != heard for said, heard in self.pairs)

    def mentions(self, wanted: str) -> bool:
        labels = (text for label, text in self.labels.items() if label not in QUALITIES)
        texts = self.id, self.reference, self.hypothesis, *labels
        return any(wanted.casefold() in text.casefold() for text in texts)

    def diff(self) -> str:
        """As `git diff --word-diff` writes it."""
        return " ".join(
            said if said == heard else f"[-{said}-]" * bool(said) + f"{{+{heard}+}}" * bool(heard)
            for said, heard in self.pairs
        )


def totals(utterances: Sequence[Utterance]) -> Record:
    words = sum(utterance.words for utterance in utterances)
    errors = sum(utterance.errors for utterance in utterances)
    counts = {"utterances": len(utterances), "words": words, "errors": errors}
    return counts | {"wer": errors / max(1, words)}


def by_label(utterances: Iterable[Utterance], label: str) -> dict[str, Record]:
    """The totals for each value of the label, worst first."""
    groups = defaultdict(list)
    for utterance in utterances:
        groups[utterance.labels.get(label, "")].append(utterance)
    rows = ((value, totals(group)) for value, group in groups.items())
    return dict(sorted(rows, key=lambda row: (-row[1]["wer"], row[0])))


def commonest(utterances: Iterable[Utterance]) -> dict[str, list[Record]]:
    wrong = Counter(pair for each in utterances for pair in each.pairs if pair[0] != pair[1])
    found: dict[str, list[Record]] = {"substitutions": [], "deletions": [], "insertions": []}
    for (said, heard), times in wrong.most_common():
        kind = "substitutions" if said and heard else "deletions" if said else "insertions"
        if len(found[kind]) < COMMONEST:
            found[kind].append({"said": said, "heard": heard, "times": times})
    return found


def unseen_words(utterances: Iterable[Utterance], known: Container[str]) -> Record:
    """How many words of the references are not `known`, and how many of those were missed."""
    times, missed = Counter[str](), Counter[str]()
    for utterance in utterances:
        for said, heard in utterance.pairs:
            if said and said not in known:
                times[said] += 1
                missed[said] += said != heard
    rows = [{"word": w, "times": n, "missed": missed[w]} for w, n in times.most_common(COMMONEST)]
    return {"times": times.total(), "missed": missed.total(), "commonest": rows}


class ErrorAnalyzer:
    """Reads each corpus once, however many experiments share it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._cuts: dict[tuple[str, str], dict[str, Cut]] = {}
        self._columns: dict[tuple[str, str], dict[str, dict[str, str]]] = {}
        self._bands: dict[str, dict[str, dict[str, str]]] = {}
        self._vocabularies: dict[str, set[str]] = {}
        self.unread: dict[str, str] = {}  # why a corpus's own columns are missing

    def cut(self, name: str, split: str, utterance: str) -> Cut | None:
        corpus, cut_id = self._project.origin_of(name, split, utterance)
        return self._cuts_of(corpus, split).get(cut_id)

    def utterances(self, name: str, split: str) -> list[Utterance]:
        """Empty if the split is not decoded, or nothing listened to a voice."""
        found = []
        decoded = filter(Path.exists, [self._project.paths.decoded(name, split)])
        records = [record for record in read_records(*decoded) if "hypothesis" in record]
        for record in records:
            corpus, cut_id = self._project.origin_of(name, split, record["id"])
            labels = {"speaker": record.get("speaker", ""), "corpus": corpus}
            if cut := self._cuts_of(corpus, split).get(cut_id):
                labels["language"] = cut.language
                labels["duration"] = DURATION_NAMES[bisect.bisect(DURATIONS, cut.duration)]
            labels |= self._bands_of(corpus).get(cut_id, {})
            for column, value in self._columns_of(corpus, split).get(cut_id, {}).items():
                labels.setdefault(column, value)
            texts = record["id"], record["reference"], record["hypothesis"]
            found.append(Utterance(*texts, cut.duration if cut else None, labels))
        return found

    def summary(self, name: str, utterances: list[Utterance], by: Sequence[str] = ()) -> Record:
        """With no `by`, it groups by each label that has a few values, and by speaker."""
        labels = dict.fromkeys(label for utterance in utterances for label in utterance.labels)
        for label in by:
            if label not in labels:
                hint = " ".join([did_you_mean(label, labels), *self.unread.values()])
                raise VoxloomError(f'The utterances have no column "{label}". {hint}')
        groups = {label: by_label(utterances, label) for label in by or labels}
        found = totals(utterances) | commonest(utterances)
        found["by"] = {
            label: values
            for label, values in groups.items()
            if by or (len(values) > 1 and (len(values) <= MOST_VALUES or label == "speaker"))
        }
        if known := self._vocabulary(name):
            found["unseen_words"] = unseen_words(utterances, known)
        return found

    def _cuts_of(self, corpus: str, split: str) -> dict[str, Cut]:
        if (corpus, split) not in self._cuts:
            manifests = filter(Path.exists, [self._project.paths.manifest(corpus, split)])
            self._cuts[corpus, split] = {cut.id: cut for cut in read_cuts(*manifests)}
        return self._cuts[corpus, split]

    def _bands_of(self, corpus: str) -> dict[str, dict[str, str]]:
        if corpus not in self._bands:
            rows = read_utterances(self._project.paths.utterances(corpus))
            self._bands[corpus] = {r.id: r.bands() for r in rows if r.mos and r.split != "train"}
        return self._bands[corpus]

    def _columns_of(self, corpus: str, split: str) -> dict[str, dict[str, str]]:
        if (corpus, split) not in self._columns:
            settings, cuts = self._project.config.corpora.get(corpus), self._cuts_of(corpus, split)
            try:
                found = other_columns(settings, split, cuts) if settings else {}
            except (VoxloomError, OSError) as error:  # the corpus may not be mounted here
                found = {}
                self.unread[corpus] = f'The columns of corpus "{corpus}" are left out: {error}'
            self._columns[corpus, split] = found
        return self._columns[corpus, split]

    def _vocabulary(self, name: str) -> set[str]:
        """The words of its train split. A model that is only scored has none that we know of."""
        experiment = self._project.experiments[name]
        manifests = list(filter(Path.exists, self._project.manifests(name, "train")))
        if not experiment.is_trained:
            return set()
        if (key := f"{manifests} {experiment.text}") not in self._vocabularies:
            scored = Normalizer(experiment.text).scored
            texts = (scored(as_written(cut.text), cut.language) for cut in read_cuts(*manifests))
            self._vocabularies[key] = {word for text in texts for word in split_words(text)}
        return self._vocabularies[key]


def analyse(
    project: Project, name: str, split: str, by: Sequence[str], find: str, worst: int
) -> Record:
    """With `find`, of only the utterances whose id, labels or words hold that text."""
    _check(project, name, split)
    analyzer, schedule = ErrorAnalyzer(project), Schedule(project)
    for path in schedule.damaged(schedule.graph.jobs[job_id("decode", name, split)]):
        if path == project.paths.decoded(name, split):
            raise DamagedFileError(path, RUN_AGAIN)
    if not (utterances := analyzer.utterances(name, split)):
        if (scores := project.paths.scores(name, split)).exists():
            raise VoxloomError(f"{score_line(name, split, read_scores(scores))}.")
        raise VoxloomError(f"{name} has no transcripts of {split} yet. Run: snakemake")
    # A speaker's whole name means that speaker: spk1 is not spk10.
    named = [
        each for each in utterances if find and each.labels["speaker"].casefold() == find.casefold()
    ]
    if not (utterances := named or [each for each in utterances if each.mentions(find)]):
        raise VoxloomError(f'No utterance of {split} has "{find}" in its id, columns or words.')
    found = analyzer.summary(name, utterances, list(map(column_name, by)))
    found["worst"] = [
        {"id": each.id, "errors": each.errors, "words": each.words, "diff": each.diff()}
        for each in heapq.nlargest(worst, utterances, key=lambda utterance: utterance.errors)
    ]
    stale = schedule.out_of_date(name, split)
    return found | {"out_of_date": stale, "notes": list(analyzer.unread.values())}


def _check(project: Project, name: str, split: str) -> None:
    if name not in project.experiments:
        hint = did_you_mean(name, project.experiments)
        raise VoxloomError(f'The config has no experiment "{name}". {hint}')
    require_wer(project, name)
    if split not in (splits := project.scored_splits(name)):
        raise VoxloomError(f'{name} is not scored on "{split}". {did_you_mean(split, splits)}')


def format_errors(result: Record, shows_all_groups: bool) -> Iterator[str]:
    yield _totals(result)
    if result["out_of_date"]:
        yield f"This is out of date: {result['out_of_date']}."
    yield from result["notes"]
    for label, groups in result["by"].items():
        shown = list(groups.items())[: None if shows_all_groups else GROUPS_SHOWN]
        part = f", the worst {len(shown)} of {len(groups):,}" * (len(shown) < len(groups))
        yield f"\nBy {shortened(label, LONGEST_LABEL)}{part}:"
        for value, group in shown:
            yield f"  {shortened(value, LONGEST_LABEL) or '(empty)'}: {_totals(group)}"
    yield ""
    for kind in "substitutions", "deletions", "insertions":
        rows = [
            f"{' -> '.join(map(_word, filter(None, (row['said'], row['heard']))))} ({row['times']})"
            for row in result[kind][:MISTAKES_SHOWN]
        ]
        yield f"Commonest {kind}: {', '.join(rows) or 'none'}"
    if (unseen := result.get("unseen_words")) and unseen["times"]:
        words = ", ".join(_word(row["word"]) for row in unseen["commonest"][:MISTAKES_SHOWN])
        counts = f"{count(unseen['times'], 'word')}, {unseen['missed']:,} of them missed"
        yield f"Not in train: {counts}: {words}"
    if result["worst"]:
        yield "\nThe most errors, as [-said-]{+heard+}:"
    for row in result["worst"]:
        utterance, diff = shortened(row["id"], LONGEST_LABEL), shortened(row["diff"], LONGEST_DIFF)
        yield f"  {utterance} ({row['errors']}): {diff}"


def _word(word: str) -> str:
    return shortened(word, LONGEST_WORD)


def _totals(group: Record) -> str:
    counts = f"{count(group['errors'], 'error')} in {count(group['words'], 'word')}"
    return f"WER {group['wer']:.2%} ({counts}, {count(group['utterances'], 'utterance')})"
