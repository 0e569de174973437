"""Injects FAULT=kind:rank:step into a training rank, so that the product needs no test hooks."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def inject(kind, limit):
    import torch

    from voxloom.training import checkpoints
    from voxloom.training.gradients import Gradients

    add, save_file, calls = Gradients.add, checkpoints.save_file, []

    def faulty_losses(self, batch, step, losses=Gradients.losses):
        if kind == "small_device" and torch.is_grad_enabled() and len(batch.names) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        if kind == "small_weights" and max(w.numel() for w in self.weights["model"]) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return losses(self, batch, step)

    def faulty_add(self, batch, counts, step, counted=True):
        if kind == "slow":
            time.sleep(limit / 1000)
        if kind == "diverge" and step == limit:
            self.weights["model"][0].data.fill_(torch.nan)
        add(self, batch, counts, step, counted)
        if step != limit:
            return
        calls.append(step)
        if kind == "out_of_memory" and len(calls) == 1:  # with gradients already half summed
            raise torch.OutOfMemoryError("CUDA out of memory")
        if kind == "crash":
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if kind == "hang":
            time.sleep(3600)
        if kind == "SIGSEGV":  # torchrun is held up, so it finds the others gone too
            subprocess.Popen(["sh", "-c", f"sleep 2; kill -CONT {os.getppid()}"])
            os.kill(os.getppid(), signal.SIGSTOP)
        if kind.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[kind])

    def faulty_save(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if kind == "kill_in_save" and int(Path(path).name.split("-")[1][:8]) >= limit:
            os.truncate(path, Path(path).stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    Gradients.add, Gradients.losses = faulty_add, faulty_losses
    if kind == "kill_in_save":
        checkpoints.save_file = faulty_save


if {"rank", "--fork-server"} & set(sys.orig_argv) and "torch.distributed.run" not in sys.orig_argv:
    from voxloom.jobs import runner

    def run_job(job, *arguments, run=runner.run_job):
        kind, rank, step = os.environ["FAULT"].split(":")
        if job == "rank" and rank == os.environ.get("RANK", "0"):
            inject(kind, int(step))
        run(job, *arguments)

    runner.run_job = run_job
