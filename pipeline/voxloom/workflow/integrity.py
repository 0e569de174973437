"""Is a result damaged? One that is counts as missing, so its job makes it again."""

import csv
import gzip
import json
from collections.abc import Iterator
from pathlib import Path

from voxloom.scoring.summary import score_line
from voxloom.util.errors import DamagedFileError
from voxloom.util.files import Record, read_json, reading
from voxloom.workflow.job import Job
from voxloom.workflow.records import Effort

SMALL_BYTES, BLOCK = 1 << 18, 1 << 20
RUN_AGAIN = "Run `snakemake`, which makes it again."
Row = dict[str, str]


def read_scores(path: Path) -> Record:
    with reading(path, RUN_AGAIN):
        scores = read_json(path)
        score_line("", "", scores)  # it takes every figure that commands print
    return scores


def read_hypotheses(path: Path) -> list[Row]:
    csv.field_size_limit(2**31 - 1)
    with reading(path, RUN_AGAIN), path.open(encoding="utf-8-sig", newline="") as file:
        table = csv.DictReader(file, delimiter="\t")
        rows = list(table)
        has_columns = {"id", "reference", "hypothesis"} <= set(table.fieldnames or ())
    # A last row that is cut short lacks cells.
    if not has_columns or (rows and rows[-1]["hypothesis"] is None):
        raise DamagedFileError(path, RUN_AGAIN)
    return [{column: cell or "" for column, cell in row.items()} for row in rows]


def damaged_results(job: Job, record: Path, effort: Effort) -> Iterator[Path]:
    """A large file is read only if it has been touched since the job's `record` was written."""
    if job.kind == "fetch":  # its files are another program's, in any format
        return
    written = record.stat().st_mtime_ns if record.exists() else 0
    for output in job.outputs:
        for path in filter(Path.is_file, output.glob("[!.]*") if output.is_dir() else [output]):
            status = path.stat()
            if status.st_size > SMALL_BYTES and path.suffix in (".gz", ".json", ".tsv"):
                is_touched = max(status.st_mtime_ns, status.st_ctime_ns) > written
                if not is_touched or effort.bytes < status.st_size:
                    continue
                effort.bytes -= status.st_size
            try:
                _check(job, path)
            except DamagedFileError:
                yield path


def _check(job: Job, path: Path) -> None:
    with reading(path):
        if not path.stat().st_size:
            raise EOFError
        if job.kind == "score" and path.suffix == ".json":
            read_scores(path)
        elif job.kind == "score" and path.suffix == ".tsv":
            read_hypotheses(path)
        elif path.suffix == ".json" and not read_json(path).keys():
            raise EOFError
        elif path.suffix == ".gz":
            with gzip.open(path) as packed:
                while packed.read(BLOCK):
                    pass
        elif path.suffix == ".safetensors":
            _check_length(path)


def _check_length(path: Path) -> None:
    size = path.stat().st_size
    with path.open("rb") as file:
        length = min(size, int.from_bytes(file.read(8), "little"))
        tensors = json.loads(file.read(length))
    ends = (tensor["data_offsets"][1] for name, tensor in tensors.items() if name != "__metadata__")
    if size != 8 + length + max(ends, default=0):
        raise EOFError
