"""The command line of `make gpu-check`."""

import argparse
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from tempfile import mkdtemp

import psutil

from scripts.gpu_check import checks
from scripts.gpu_check.report import Device, verdict
from scripts.gpu_check.running import CheckError, Runner
from scripts.gpu_check.schedule import Check
from voxloom.util.errors import explain_os_error

CLOSING_SECONDS = 15  # to end the last command, write the report and remove the files
# In a process of its own, so that this one holds none of the card's memory.
PROBE = """import torch
card = torch.cuda.get_device_properties(0)
print(card.total_memory / 1e9, card.name)
"""


def find_card(runner: Runner) -> Device | None:
    if runner.run("card", "-c", PROBE):
        return None
    memory_gb, name = runner.tail("card", 1).split(maxsplit=1)
    return Device("cuda", name, float(memory_gb))


def explain_no_card(runner: Runner) -> str:
    raise CheckError(
        "torch can use no GPU here. Run this on a node that has one, with a driver that suits "
        "torch (docs/troubleshooting.md), or try the check itself with DEVICE=cpu.",
        runner.tail("card", 1),
    )


def run(kind: str, runner: Runner, report: Path, began: float) -> Check:
    if kind == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if device := Device("cpu", "the CPU") if kind == "cpu" else find_card(runner):
        check = Check(device, runner, report, began)
        check.run()
    else:
        check = Check(Device("cuda", "no usable GPU"), runner, report, began)
        check.add("GPU", lambda: explain_no_card(runner))
        check.add("`voxloom doctor`", lambda: checks.doctor(runner))
        check.write(is_done=True)
    return check


def main() -> None:
    parser = argparse.ArgumentParser("gpu-check", description="See docs/gpu-check.md.")
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--minutes", type=float, required=True, help="The time limit.")
    parser.add_argument("--report", type=Path, required=True, help="The Markdown file to write.")
    options = parser.parse_args()
    # Imports from a cold disk count too.
    began = time.monotonic() - (time.time() - psutil.Process().create_time())
    folder = Path(mkdtemp(prefix="voxloom-gpu-check-"))
    runner = Runner(folder, began + 60 * options.minutes - CLOSING_SECONDS)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: runner.stop.set())
    try:
        check = run(options.device, runner, options.report, began)
    except (OSError, CheckError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        cause = explain_os_error(error) if isinstance(error, OSError) else "Raise MINUTES."
        sys.exit(f"The check could not run. {cause}")
    ending = "Interrupted." if runner.stop.is_set() else verdict(check.outcomes)
    print(f"\n{ending} The report is {options.report}.")
    if runner.stop.is_set() or not all(outcome.is_fine for outcome in check.outcomes):
        sys.exit(f"Each part's whole output and files are kept in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
