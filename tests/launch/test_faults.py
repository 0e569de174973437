"""Each fault's outcome, and the message that names it."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from voxloom.project.inputs import training_job
from voxloom.util.files import read_json, read_records

pytestmark = pytest.mark.long


def last_line(output):
    return output.strip().splitlines()[-1]


def replayed(workspace, output):
    command = shlex.split(output.rpartition("run: ")[2].splitlines()[0])
    assert command[:2] == ["voxloom", "replay"]
    return workspace.voxloom(*command[1:])


def poison(workspace, name):
    """Put a NaN in one utterance's stored features."""
    for cuts in workspace.results.glob("prepared/digits/fbank*/train/*/*.jsonl.gz"):
        for cut in read_records(cuts):
            if cut["id"] == name:
                with Path(str(cuts).replace(".jsonl.gz", ".h5")).open("r+b") as archive:
                    archive.seek(cut["custom"]["offset"] + 3200)
                    archive.write(np.float16("nan").tobytes())


def test_a_nan_utterance_is_named_and_its_step_skipped_on_all_ranks(prepared):
    job = training_job(prepared.project, "asr", "")
    name = job.train.name(job.share(3, rank=1, ranks=2)[0])
    poison(prepared, name)
    output = prepared.train("asr", devices=2, steps=5, save_every=1, keep=5, log_every=1)
    assert (
        f'Step 3 has a loss or gradient that is not finite, so all ranks skip it. "{name}": '
        in output
    )
    assert "reach the output of model.encoder.frontend.convolutions.0" in output
    assert [row["step"] for row in prepared.losses("asr") if row["split"] == "train"] == [
        1,
        2,
        4,
        5,
    ]
    second, third = prepared.checkpoint("asr", 2), prepared.checkpoint("asr", 3)
    assert all(second[key].equal(third[key]) for key in second)
    assert all(values.isfinite().all() for values in prepared.checkpoint("asr", 5).values())
    verdict = replayed(prepared, output)
    assert "The data is at fault: 1 of" in verdict and name in verdict


@pytest.mark.forks
def test_a_run_of_bad_steps_stops_the_job(prepared):
    job = training_job(prepared.project, "asr", "")
    for step in 5, 6, 7:
        poison(prepared, job.train.name(job.sampler.rows(step)[0]))
    output = prepared.train("asr", max_skipped=3, ok=False)
    assert "3 steps in a row were not finite" in last_line(output)
    assert "At step 7" in last_line(output)


@pytest.mark.forks
def test_diverged_weights_stop_the_job_and_are_never_saved(prepared):
    output = prepared.train("asr", fault="diverge:0:8", ok=False)
    assert "The weights are not finite at step 8" in last_line(output)
    assert "first not finite in the output of model.encoder.frontend.convolutions.0" in output
    assert prepared.paths("asr").saved_steps() == [4]
    assert "The weights are at fault" in replayed(prepared, output)


def test_a_crash_on_one_rank_is_the_last_thing_printed(prepared):
    output = prepared.train("asr", devices=2, fault="crash:1:6", ok=False)
    assert "Rank 1 on " in last_line(output)
    assert "failed at step 6 with RuntimeError: CUDA error: an illegal memory" in last_line(output)
    assert "The environment is at fault" in replayed(prepared, output)


@pytest.mark.parametrize("death", ["SIGKILL", "SIGSEGV"])
def test_a_dead_rank_ends_the_others(prepared, death):
    output = prepared.train("asr", devices=2, fault=f"{death}:1:6", ok=False)
    assert "Rank 1 on " in last_line(output)
    assert f"was killed by {death} while computing at step 6" in last_line(output)
    outcome = read_json(prepared.paths("asr").ending)["outcome"]
    assert outcome == ("memory" if death == "SIGKILL" else "failed")
    assert "The environment is at fault" in replayed(prepared, output)


@pytest.mark.parametrize(("fault", "devices"), [("hang:1:6", 2), ("SIGSTOP:0:6", 1)])
def test_a_hung_rank_is_named_and_ended(prepared, fault, devices):
    output = prepared.train("asr", devices=devices, fault=fault, stall_minutes=0.1, ok=False)
    assert f"Rank {devices - 1} on " in last_line(output)
    assert "hung for 6 s while computing at step 6" in last_line(output)
    assert prepared.paths("asr").saved_steps() == [4]
    assert ("in faulty_add" in prepared.paths("asr").stderr.read_text()) == fault.startswith("hang")


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
@pytest.mark.forks
def test_a_damaged_checkpoint_falls_back_to_the_one_before(prepared, damage):
    prepared.train("asr", steps=12)
    newest = prepared.paths("asr").checkpoint(12)
    whole, losses = newest.read_bytes(), prepared.losses("asr")
    newest.write_bytes(
        whole[:-9] if damage == "truncated" else whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    )
    output = prepared.train("asr", steps=12)
    assert "step-00000012.safetensors is damaged" in output and "Resuming after step 8" in output
    assert newest.read_bytes() == whole and prepared.losses("asr") == losses


def test_a_full_disk_loses_nothing(prepared, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(
        [*private, "mount", "-t", "tmpfs", "none", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("needs a mount namespace, for a small file system of its own")
    prepared.train("asr", steps=8)
    paths = prepared.paths("asr")
    saved = {step: paths.checkpoint(step).read_bytes() for step in (4, 8)}
    kept = paths.folder.rename(tmp_path / "kept")
    paths.folder.mkdir()
    # Room for what is there, and for half a checkpoint more.
    script = (
        'kept=$1 run=$2 size=$3; shift 3; mount -t tmpfs -o size="$size" none "$run" && '
        'cp -a "$kept/." "$run" && '
        '{ "$@"; code=$?; rm -r "$kept"; cp -a "$run" "$kept"; exit $code; }'
    )
    size = str(len(saved[8]) * 5 // 2 + 100_000)
    command = prepared.train_command("asr", steps=16)
    output = prepared.run(
        [*private, "sh", "-c", script, "-", kept, paths.folder, size, *command], ok=False
    )
    assert "The disk is full" in last_line(output) and "Nothing that was saved is lost" in output

    kept.replace(paths.folder)
    assert {step: paths.checkpoint(step).read_bytes() for step in paths.saved_steps()} == saved
    assert "Resuming after step 8" in prepared.train("asr", steps=16)


@pytest.mark.forks
def test_the_watchdog_can_stop_the_job(prepared):
    output = prepared.train(
        "asr", "transducer", lr=1e-7, watchdog="stop", watchdog_step=6, ok=False
    )
    for advice in (
        "not learning",
        "simple loss is",
        "all blank",
        "`lr: 3.3e-08`",
        "phase_in_steps: 10",
    ):
        assert advice in last_line(output)
    assert prepared.paths("asr").saved_steps() == [4, 6]
    assert read_json(prepared.paths("asr").ending)["outcome"] == "hopeless"
