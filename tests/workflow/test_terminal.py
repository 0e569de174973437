"""What a run prints."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from support.small_project import SmallProject, small
from support.workspace import environment
from voxloom.util import terminal
from voxloom.workflow.console import progress_to_show

pytestmark = pytest.mark.forks


@pytest.fixture
def project(tmp_path):
    made = SmallProject.create(tmp_path)
    made.shows_jobs = False
    return made


@pytest.mark.long
def test_a_sweep_trains_four_times_and_names_its_winner_in_under_100_lines(project):
    sweep = {"train.lr": [0.001, 0.003], "seed": [0, 1]}
    sweep["decode.method"] = ["greedy", "beam", "rescore"]
    project.config["experiments"] = {"s": small(sweep=sweep, train={"log_every": 1})}
    output = project.snakemake()
    assert len(output.splitlines()) < 100 and "localrule" not in output
    assert output.count("Each step trains on") == 4 and output.count("finish in") == 4
    assert output.count("valid: WER") == output.count("test: WER") == 12
    assert re.search("s: (the winner on valid is|no winner, as these tie on valid:) s-", output)
    (log,) = (project.folder / ".snakemake/log").iterdir()
    assert log.read_text().count("localrule score:") == 24
    assert "decoded at" in next((project.results / "logs/decode").rglob("*.log")).read_text()
    planned = json.loads(project.voxloom("plan", "--json", "--on=1xa100"))
    (every,), first = planned["in_all"]["candidates"], next(iter(planned["experiments"].values()))
    one = first["trainings"]["train"]["candidates"][0]["train_seconds"]
    assert every["train_seconds"] == pytest.approx([4 * end for end in one], rel=0.2)


@pytest.mark.parametrize("flags", [["-n"], ["-p"], ["--verbose"]])
def test_job_blocks_can_be_asked_for(project, flags):
    assert "rule import_corpus:" in project.snakemake("manifests", *flags)


@pytest.mark.parametrize("flags", [[], ["-n"]])
def test_a_config_error_ends_on_its_message(project, flags):
    project.config["experiments"]["asr"]["train"]["stepz"] = 4
    output = project.snakemake(*flags, ok=False)
    assert 'Did you mean "steps"' in output.splitlines()[-1] and ".smk" not in output


def on_screen(text):
    """What a terminal is left with, after carriage returns and erasures."""
    lines = []
    for written in text.split("\n"):
        line = ""
        for part in written.split("\r"):
            line = part[3:] if part.startswith("\033[K") else part + line[len(part) :]
        lines.append(line)
    return "\n".join(lines)


def test_a_terminal_has_a_progress_bar_that_is_gone_at_the_end(project):
    project.config["experiments"]["asr"]["train"] |= {"steps": 20, "save_every": 20}
    ours, theirs = pty.openpty()
    variables = environment(fault="slow:0:200") | {"TERM": "xterm", "COLUMNS": "120"}
    command, shown = project.snakemake_command("train"), b""
    with subprocess.Popen(
        command, cwd=project.folder, env=variables, stdout=theirs, stderr=theirs
    ) as run:
        os.close(theirs)
        with suppress(OSError):  # which is how a terminal's output ends
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    text = shown.decode()
    assert run.returncode == 0 and "finish in" not in text and "valid at step 20" in text
    assert re.search(r"\|█+\W +\| \d+/20 .* until \d\d:\d\d  training asr  \d+ of \d+ jobs", text)
    assert "jobs" not in on_screen(text) and "valid at step 20" in on_screen(text)
    assert not any((project.results / "logs/progress").iterdir())


def test_the_bar_follows_the_job_that_ends_last():
    running = [
        {"label": "soon", "done": 9, "total": 10, "seconds_left": 5},
        {"label": "late", "done": 1000, "total": 4000, "seconds_left": 600},
    ]
    done, total, text = progress_to_show(running, 3, 8)
    assert (done, total) == (1000, 4000) and text.endswith("late and 1 more  3 of 8 jobs")
    assert progress_to_show([], 4, 8) == (4, 8, "4 of 8 jobs")


def test_the_time_left_follows_a_change_of_pace(monkeypatch):
    now = 0
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    countdown, left = terminal.Countdown(first=0, total=100), {}
    for done in range(1, 81):
        now += 1 if done <= 50 else 3  # the discriminator joins
        left[done] = countdown.seconds_left(done)
    assert (left[1], left[50], left[80]) == (99, 50, 60)
