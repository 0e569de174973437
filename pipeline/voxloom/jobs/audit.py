"""Rank a corpus's utterances by a recogniser's error rate, and list the suspect ones."""

import logging
from collections import Counter

from voxloom.corpus.audit import MAX_USABLE_CER, AuditRow, duplicates, judged, misplaced_transcripts
from voxloom.corpus.correcting import Applied
from voxloom.corpus.fingerprints import read_arrays
from voxloom.corpus.splits import SPLITS
from voxloom.data.cuts import FORMAT, read_cuts
from voxloom.jobs.runner import Context
from voxloom.util.errors import VoxloomError, count
from voxloom.util.files import read_records, write_json, write_tsv

log = logging.getLogger(__name__)
COLUMNS = ("id", "cer", "reference", "hypothesis", "split", "reason")
WORST_SHOWN = 12
DUPLICATE = "duplicate"


def run(context: Context, corpus: str) -> None:
    paths, settings = context.project.paths, context.project.config.corpora[corpus]
    audit, cuts, splits, transcripts = settings.audit, [], [], []
    assert audit
    applied = Applied.load(context.project.applied(corpus))
    # Scored splits come first, so that of two duplicates the one in train is dropped.
    for source in sorted(settings.sources, key=lambda split: split == "train"):
        shards = (
            paths.audit_transcripts(corpus, source, shard) for shard in settings.shards_of(source)
        )
        texts = {record["id"]: record["hypothesis"] for record in read_records(*shards)}
        imported = list(read_cuts(context.project.cuts(corpus, source)))
        names = [source] * len(imported)
        if source == "train":
            names = [(*SPLITS, "")[split] for split in read_arrays(paths.drawn(corpus))["splits"]]
        heard = texts.keys() - applied.added
        splits += [name for name, cut in zip(names, imported, strict=True) if cut.id in heard]
        cuts += (imported := [cut for cut in imported if cut.id in heard])
        language = audit.language or ""
        transcripts += [
            AuditRow(c.text, texts[c.id], c.speaker, c.language or language) for c in imported
        ]

    if not cuts:
        raise VoxloomError(f'Corpus "{corpus}" has no transcript to audit. Remove `audit`.')
    verdict = judged(transcripts, None if audit.max_cer == "auto" else audit.max_cer)
    if audit.max_cer == "auto" and verdict.usual_cer > MAX_USABLE_CER:
        typical = transcripts[int(verdict.cers.argsort()[len(transcripts) // 2])]
        raise VoxloomError(
            f'Corpus "{corpus}": {audit.model} gets {verdict.usual_cer:.0%} of a typical '
            f'utterance\'s characters wrong, as in "{typical.hypothesis[:80]}" for '
            f'"{typical.reference[:80]}". Either most transcripts belong to other audio, or the '
            "model does not know this speech. Choose another `audit.model`, or set `audit.max_cer`."
        )
    reasons = dict(verdict.reasons)
    for wrong, other in misplaced_transcripts(transcripts, verdict):
        reasons[wrong] += f": it says the text of {cuts[other].id}"

    def priority(row: int) -> tuple[bool, bool, bool, int]:
        """Lowest is kept: a scored duplicate, or else the one with the better transcript."""
        is_unscored = splits[row] in ("train", "")
        return is_unscored, row in verdict.reasons, cuts[row].is_model_labelled, row

    for pair in duplicates(cuts):
        kept, dropped = sorted(pair, key=priority)
        if splits[dropped] in ("train", "", splits[kept]):
            reasons.setdefault(dropped, f"{DUPLICATE}: it is also {cuts[kept].id}")

    reasons = {row: why for row, why in reasons.items() if cuts[row].id not in applied.checked}
    ranked = sorted(reasons, key=lambda row: (-verdict.cers[row], row))
    rows, tsv = [], paths.suspects(corpus)
    for row in ranked:
        cer, split = f"{verdict.cers[row]:.3f}", splits[row] or "train"
        rows.append((cuts[row].id, cer, *transcripts[row][:2], split, reasons[row]))
    write_tsv(tsv, COLUMNS, rows)
    kept_out = sorted(cuts[row].id for row in ranked if splits[row] == "train")
    write_json(paths.kept_out(corpus), {"format": FORMAT, "ids": kept_out})
    kinds = Counter(reason.partition(":")[0] for reason in reasons.values())
    summary = {
        **{"format": FORMAT, "utterances": len(cuts), "kinds": kinds, "kept_out": len(kept_out)},
        **{"usual_cer": verdict.usual_cer, "max_cer": verdict.max_cer},
        "worst": [dict(zip(COLUMNS, row, strict=True)) for row in rows[:WORST_SHOWN]],
    }
    write_json(paths.audit_summary(corpus), summary)
    suspects = count(len(rows), "suspect")
    message = f'Corpus "{corpus}": {suspects} among {count(len(cuts), "utterance")}'
    message += f" ({', '.join(f'{kind}: {n:,}' for kind, n in kinds.most_common())})" * bool(rows)
    message += f", at a typical CER of {verdict.usual_cer:.1%}."
    if rows:
        message += f" Train loses {len(kept_out):,}; scored splits lose none. See {tsv}"
    log.log(logging.WARNING if rows else logging.INFO, message)
