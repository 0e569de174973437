"""A rank's status file. test_faults.py has the hangs and crashes that are named from it."""

import errno
import mmap
from pathlib import Path

import psutil
import pytest

from voxloom.training.rank_status import SIZE, Reporter, read_statuses


def test_steps_are_reported_with_no_open_and_no_write(tmp_path, monkeypatch):
    reporter, process = Reporter(tmp_path, 0), psutil.Process()
    writes = process.io_counters().write_count
    with monkeypatch.context() as patch:
        patch.delattr(Path, "open")
        for step in range(1, 1001):
            reporter.enter("loading", step)
            reporter.enter("computing")
    assert process.io_counters().write_count - writes < 10  # other threads may write
    status = read_statuses(tmp_path)[0]
    assert (status.step, status.phase) == (1000, "computing")


@pytest.mark.parametrize("can_map", [True, False])
def test_the_file_always_holds_the_last_status(can_map, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENODEV, "No such device")

    if not can_map:
        monkeypatch.setattr(mmap, "mmap", refuse)
    reporter = Reporter(tmp_path, 3)
    for phase, step in ("validating", 100_000), ("saving", 7):
        reporter.enter(phase, step)
        assert read_statuses(tmp_path) == {3: reporter.status}
    reporter.end("failed", "😀" * SIZE)
    assert read_statuses(tmp_path) == {3: reporter.status}
    assert (tmp_path / "rank-3.json").stat().st_size == SIZE
