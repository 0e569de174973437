"""A killed node, a cut link and a preemption, in one training. The arguments run Snakemake.

It runs inside the cluster's own PID and network namespaces, so it can reach nothing else.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from scenario import SLOW, spot_jobs, step

CONF, LOG = os.environ["SLURM_CONF"], Path("results/experiments/asr/train.log")


def kill_node(node):
    network = Path(CONF).with_name(f"{node}.net").stat().st_ino
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if Path(f"/proc/{process.pid}/ns/net").stat().st_ino == network:
                process.kill()


def main():
    def wait_until(condition):
        deadline = time.monotonic() + 420
        while not condition():
            assert snakemake.poll() is None and time.monotonic() < deadline, "waited in vain"
            for job in spot_jobs("PENDING"):  # Slurm would hold a requeued job for two minutes
                subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"])
            time.sleep(1)

    def wait_for_steps(attempt):
        wait_until(lambda: LOG.exists() and LOG.read_text().count("Each step trains") >= attempt)
        first = step()
        wait_until(lambda: step() > first + 6)
        print(f"== attempt {attempt} is at step {step()} ==", flush=True)

    def is_down(node):
        return "down" in subprocess.check_output(["sinfo", "-h", "-n", node, "-o%T"], text=True)

    SLOW.touch()
    imports = f"{Path(__file__).parent}{os.pathsep}{Path(__file__).parents[2] / 'pipeline'}"
    snakemake = subprocess.Popen(sys.argv[1:], env=os.environ | {"PYTHONPATH": imports})

    wait_for_steps(1)
    kill_node("n2")
    wait_until(lambda: is_down("n2"))
    subprocess.Popen(["bash", f"{CONF}.n2"])

    wait_for_steps(2)
    subprocess.check_call(["ip", "link", "set", "n2", "down"])
    wait_until(lambda: is_down("n2"))
    subprocess.check_call(["ip", "link", "set", "n2", "up"])

    wait_for_steps(3)
    urgent = "--partition=urgent", "--nodes=2", "--exclusive", "--mem=100"
    subprocess.check_call(["sbatch", *urgent, "--output=/dev/null", "--wrap=true"])

    wait_for_steps(4)
    SLOW.unlink()
    sys.exit(snakemake.wait(420))


if __name__ == "__main__":
    main()
