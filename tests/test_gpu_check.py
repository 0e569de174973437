"""The parts of `make gpu-check` that a passing run on a CPU does not reach."""

import ast
import time

import psutil
import pytest
import yaml

from scripts.gpu_check import checks, report, schedule
from scripts.gpu_check.running import CheckError, OutOfTimeError, Runner
from scripts.gpu_check.timed import TIMED
from scripts.gpu_check.timing import Timing
from support.workspace import FAMILIES, ROOT, TRAININGS, wait_until

H100 = report.Device("cuda", "NVIDIA H100 80GB HBM3", 85)
WORK = {"parameters": 1, "kernels": 2000, "flops": 9.89e9}
WORK |= {"moved_bytes": 1, "held_bytes": 1}


def runner_for(folder, seconds):
    return Runner(folder, time.monotonic() + seconds)


def test_every_family_is_run_and_timed():
    experiments = yaml.safe_load(checks.CONFIG.read_bytes())["experiments"].values()
    assert sorted(experiment["model"] for experiment in experiments) == sorted(FAMILIES)
    assert {(timed.model, timed.stage) for timed in TIMED} == {*TRAININGS, ("whisper", "")}


def test_no_voice_downloads_its_judge():
    experiments = yaml.safe_load(checks.CONFIG.read_bytes())["experiments"]
    for name in "vits", "valle":
        assert experiments[name]["decode"]["recognizer"] in experiments


def test_the_tests_are_collected_without_the_oracles_that_a_gpu_host_lacks():
    for file in [*ROOT.glob("tests/**/test_*.py"), *ROOT.glob("tests/support/*.py")]:
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in getattr(node, "module", ""), *(alias.name for alias in node.names):
                    assert not name.startswith(("jiwer", "playwright", "sherpa_onnx")), file


def test_a_command_that_outlasts_the_time_is_ended_with_its_children(tmp_path):
    script = (
        "import subprocess, time; child = subprocess.Popen(['sleep', '60'], start_new_session=True)"
        "; print(child.pid); time.sleep(60)"
    )
    runner, children = runner_for(tmp_path, 60), []

    def stop_once_started():
        if pid := runner.output("slow").strip():
            children.append(psutil.Process(int(pid)))
            runner.stop.set()
        return False

    with pytest.raises(OutOfTimeError, match="stopped before its end"):
        runner.run("slow", "-c", script, until=stop_once_started)
    (child,) = children
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 10)
    with pytest.raises(OutOfTimeError, match="no time left"):
        runner_for(tmp_path, -1).run("late", "-c", "")


def test_failures_stop_nothing_and_a_cards_figures_are_reported(tmp_path, monkeypatch):
    def measure(timing, runner, mode):
        if timing.timed.name == "transducer":
            raise CheckError("It broke | badly.", "the last lines")
        if timing.timed.name != "conformer_ctc":
            raise OutOfTimeError("")
        timing.about, timing.precision = {"work": WORK}, "bf16"
        timing.speeds[mode] = {"eager": 20_000, "compiled": 30_000, "plain": 12_000}[mode]
        return "timed"

    monkeypatch.setattr(checks, "doctor", lambda _: 1 / 0)
    monkeypatch.setattr(checks, "gpu_tests", lambda runner, _: runner.must_run("t", "-c", "1 / 0"))
    monkeypatch.setattr(checks, "workflow", lambda *_: "scored")
    monkeypatch.setattr(schedule, "_get_ready", lambda *_: None)
    monkeypatch.setattr(Timing, "measure", measure)
    check = schedule.Check(H100, runner_for(tmp_path, 60), tmp_path / "report.md", time.monotonic())
    check.run()

    assert {outcome.part for outcome in check.outcomes if not outcome.is_fine} == {
        *("`voxloom doctor`", "GPU tests", "`transducer`, eager", "`transducer`, compiled")
    }
    text = (tmp_path / "report.md").read_text("utf-8")
    for wanted in (
        "**Did not pass: ",
        "| workflow | passed |",
        "| `vits`, eager | skipped |",
        "| ZeroDivisionError: division by zero |",
        r"It broke \| badly.",
        "the last lines",
        "| 48 × 12.5 s | bf16 | 20,000 | 20.0% | 30,000 | 30.0% | ",
        "compiled, has 2.50 times its speed",
    ):
        assert wanted in text


@pytest.mark.slow
@pytest.mark.parametrize("timed", TIMED, ids=lambda timed: timed.name)
def test_each_model_can_be_timed(timed, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    timing = Timing(timed, "cpu", tmp_path)
    timing.measure(runner_for(tmp_path, 600), "eager")
    assert timing.speeds["eager"] > 0 and timing.about["work"]["flops"] > 0
