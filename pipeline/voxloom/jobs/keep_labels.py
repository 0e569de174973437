"""Choose the model's labels that train gets, and list every one with its fate."""

import logging
from collections import Counter
from collections.abc import Iterator

from voxloom.corpus.correcting import Applied
from voxloom.corpus.fingerprints import read_arrays
from voxloom.corpus.splits import LEFT_OUT, TRAIN, held_out_speakers
from voxloom.data.cuts import FORMAT, Cut, read_cuts
from voxloom.jobs.runner import Context
from voxloom.text.normalize import words
from voxloom.util.errors import VoxloomError, count
from voxloom.util.files import Record, read_records, record_writer, write_tsv

log = logging.getLogger(__name__)
COLUMNS = ("id", "confidence", "text", "left_out")
MAX_LETTERS_A_SECOND = 40  # beyond which the model has looped


def run(context: Context, corpus: str) -> None:
    project = context.project
    paths, settings = project.paths, project.config.corpora[corpus]
    assert settings.label
    least, table = settings.label.min_confidence, paths.labels_table(corpus)
    labels = {record["id"]: record for record in read_records(*project.labels(corpus))}
    splits = read_arrays(paths.drawn(corpus))["splits"].tolist()

    def cuts() -> Iterator[tuple[Cut, int]]:
        return zip(read_cuts(project.cuts(corpus, "train")), splits, strict=True)

    were_labels = Applied.load(project.applied(corpus)).were_labels
    held_out = held_out_speakers(cuts(), () if settings.holdout.by == "speaker" else were_labels)
    reasons = Counter[str]()

    with record_writer(paths.kept_labels(corpus)) as keep:

        def rows() -> Iterator[tuple[str, ...]]:
            for cut, split in (pair for pair in cuts() if pair[0].awaits_label):
                label = labels[cut.id]
                reason = _fault(cut, label, least)
                reason = "a held-out speaker" if cut.speaker in held_out else reason
                reason = "the audio of a scored row" if split == LEFT_OUT else reason
                reasons[reason] += 1
                if not reason:
                    keep({"format": FORMAT, "id": cut.id, "text": label["text"]})
                shown = "" if label["confidence"] is None else f"{label['confidence']:.3f}"
                yield cut.id, shown, label["text"], reason

        write_tsv(table, COLUMNS, rows())
    kept = reasons.pop("", 0)
    message = f'Corpus "{corpus}": {settings.label.model} labelled {count(len(labels), "row")}'
    if reasons:
        counts = ", ".join(f"{number:,} for {reason}" for reason, number in reasons.most_common())
        message += f", and train loses {counts}"
    if not kept and not any(split == TRAIN and not cut.awaits_label for cut, split in cuts()):
        raise VoxloomError(
            f"{message}. That leaves it nothing. Name a model that knows this speech, or lower "
            "`label.min_confidence`."
        )
    log.log(
        logging.WARNING if reasons.total() > kept else logging.INFO, "%s. See %s", message, table
    )


def _fault(cut: Cut, label: Record, least_confidence: float) -> str:
    if not (letters := len("".join(words(label["text"])))):
        return "no words"
    if label["confidence"] is not None and label["confidence"] < least_confidence:
        return "low confidence"
    if letters > MAX_LETTERS_A_SECOND * cut.duration:
        return "too many words"
    return "speech without words" if label["misses_speech"] else ""
