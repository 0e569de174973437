"""Replaces every job with one that says how it was started, and then does what its name says."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time

if "voxloom" in sys.orig_argv:
    from voxloom.jobs import runner

    def run_job(kind, settings, names, threads, log):
        facts = {"pid": os.getpid(), "cwd": os.path.realpath("."), "variables": dict(os.environ)}
        if names == ["threads"]:
            import numpy  # noqa: F401
            import threadpoolctl
            import torch

            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            facts |= {"torch": torch.get_num_threads(), "blas": pools[0]["num_threads"]}
        if names == ["wait"]:
            facts["child"] = subprocess.Popen(["sleep", "600"]).pid
        if names == ["count"]:
            signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\n"))
        print(json.dumps(facts), flush=True)
        # In short waits, as Python misses a signal that comes just before a long one.
        while names == ["wait"]:
            time.sleep(0.05)
        if names in (["echo"], ["count"]):
            while not select.select([0], [], [], 0.05)[0]:
                pass
            print(sys.stdin.readline().upper(), end="", file=sys.stderr)
            sys.exit(7)

    def preload(arguments, load=runner.preload):
        if arguments[-1] == "start-a-thread":
            threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        load(arguments)

    runner.run_job, runner.preload = run_job, preload
