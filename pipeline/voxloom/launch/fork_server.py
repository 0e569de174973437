"""The fork server, with which a local run pays for each import once.

    snakemake ─┬─ voxloom job ... (fork_client.py)
               └─ server ── monitor ── job

The server imports what a job needs, and forks a monitor, which forks the job. The monitor passes
the client's signals to the job and the job's exit status to the client, and kills the job if the
client dies. So a running job needs neither the server nor Snakemake. A job that a fork could not
run as a new process would is declined, and its client runs it.
"""

import atexit
import ctypes
import gc
import marshal
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from threadpoolctl import ThreadpoolController

from voxloom.launch import fork_client
from voxloom.launch.processes import ALLOCATOR, tune_this_process

# Libraries may read any other variable as they are imported. These are read later, or are applied
# by `_apply_limits`.
MAY_DIFFER = {
    *(f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "GOTO", "NUMEXPR")),
    *("VECLIB_MAXIMUM_THREADS", "CUDA_VISIBLE_DEVICES", "GLOO_SOCKET_IFNAME", *ALLOCATOR),
    *("TMPDIR", "TMP", "TEMPDIR", "TEMP", "PWD", "OLDPWD", "SHLVL", "_", "COLUMNS", "LINES"),
}
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
MALLOPT = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}  # from malloc.h
PR_SET_PDEATHSIG = 1
_started_in: dict[str, str] = {}


def start(*expected: str) -> None:
    """Serve the jobs that this process starts from now on, for as long as it lives.

    The server at once imports for the job that is `expected`: its kind, and its model.
    """
    if os.environ.get(fork_client.ADDRESS) == "" or sys.platform != "linux":
        return  # turned off; and macOS's own libraries do not survive a fork
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:  # jobs can do without
        folder = tempfile.mkdtemp(prefix="voxloom-")  # only this user may enter it
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        listener.bind(address := f"{folder}/socket")
        listener.listen(socket.SOMAXCONN)
        # OpenBLAS starts its threads as it loads. Torch starts none, and takes as many from
        # MKL_NUM_THREADS as it would ever give a job.
        threads = dict.fromkeys(THREAD_LIMITS, "1") | {"MKL_NUM_THREADS": str(os.cpu_count())}
        command = sys.executable, "-m", "voxloom", fork_client.SERVER_OPTION
        server = subprocess.Popen(
            [*command, str(listener.fileno()), *expected],
            env=os.environ | threads,
            stdin=subprocess.PIPE,  # which closes however this process ends
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C reaches a job once, through its client
        )
        atexit.register(_stop, server)
        os.environ[fork_client.ADDRESS] = address
        _started_in.clear()
        _started_in.update(os.environ)


def job_environment() -> dict[str, str]:
    """For a job that the server is to take: this process's imports have since set variables."""
    address = os.environ.get(fork_client.ADDRESS)
    return dict(
        _started_in if address and address == _started_in.get(fork_client.ADDRESS) else os.environ
    )


def _stop(server: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):  # it outlives this process only beside a job
        server.communicate(timeout=2)


def serve(
    descriptor: int,
    prepare: Callable[[], None],
    preload: Callable[[list[str]], None],
    command: Callable[[], None],
) -> NoReturn:
    """`prepare` runs before any job. `preload` imports what a job with these arguments needs, and
    `command` runs `sys.argv`."""
    listener, at_start = socket.socket(fileno=descriptor), dict(os.environ)
    folder = Path(listener.getsockname()).parent
    tune_this_process()
    gc.disable()  # it only imports
    signal.signal(signal.SIGCHLD, lambda *_: _reap(os.WNOHANG))
    pools, modules_seen = ThreadpoolController(), 0
    # After a failed import, or one that starts a thread (as CUDA does), each job runs by itself.
    with suppress(Exception):
        prepare()
        while 0 not in select.select([0, descriptor], [], [])[0]:
            with listener.accept()[0] as client, ExitStack() as held:
                if not (request := _receive(client, held)):
                    continue
                files, arguments, variables, traits = request
                changes = _changes(at_start, variables)
                if changes is not None and traits == fork_client.process_traits():
                    preload(arguments)
                    if len(list(Path("/proc/self/task").iterdir())) > 1:
                        break
                    if modules_seen != len(sys.modules):
                        pools, modules_seen = ThreadpoolController(), len(sys.modules)
                    gc.freeze()  # or a job's collections would copy every page
                    if not os.fork():
                        listener.close()
                        job = partial(_run, command, arguments, changes, pools)
                        _monitor(client, files, job)
    listener.close()
    shutil.rmtree(folder, ignore_errors=True)
    _reap(0)
    os._exit(0)


def _reap(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _receive(
    client: socket.socket, held: ExitStack
) -> tuple[list[int], list[str], dict[str, str], str] | None:
    """The client's standard streams and folder, its arguments, environment and traits."""
    with suppress(OSError, EOFError), client.makefile("rb") as request:  # it may have been killed
        if fork_client.is_same_user(client):
            files = socket.recv_fds(client, 1, 4)[1]
            for file in files:
                held.callback(os.close, file)
            arguments, variables, traits = marshal.load(request)
            return files, arguments, variables, traits
    return None


def _changes(at_start: dict[str, str], wanted: dict[str, str]) -> dict[str, str | None] | None:
    """How a job's environment differs from the server's, or None if a fork cannot honour that."""
    changes = {
        name: wanted.get(name)
        for name in at_start | wanted
        # An import may have set a variable here, as it would in the job.
        if wanted.get(name) not in (at_start.get(name), os.environ.get(name))
    }
    numbers = [wanted.get(name, "") for name in THREAD_LIMITS]
    numbers += [changes[name] or "" for name in MALLOPT if name in changes]
    is_allowed = all(name in MAY_DIFFER or name.startswith("VOXLOOM_") for name in changes)
    return changes if is_allowed and all(n.isdecimal() and int(n) for n in numbers) else None


def _monitor(client: socket.socket, files: list[int], run_job: Callable[[], int]) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        client.sendall(fork_client.ACCEPTED)
        for number, stream in enumerate(files[:3]):
            os.dup2(stream, number)
        os.fchdir(files[3])
        for file in files:
            os.close(file)
        monitor = os.getpid()
        if not (job := os.fork()):
            client.close()
            os.setpgid(0, 0)
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
            os._exit(run_job() if os.getppid() == monitor else 1)
        os.setpgid(job, job)  # here too, as a signal may come before the job has run at all
        threading.Thread(target=_forward_signals, args=(client, job), daemon=True).start()
        os.waitid(os.P_PID, job, os.WEXITED | os.WNOWAIT)
        os.killpg(job, signal.SIGKILL)  # whatever it left running
        client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))
    finally:
        os._exit(1)


def _forward_signals(client: socket.socket, job: int) -> None:
    with suppress(OSError):
        while number := client.recv(1):
            os.killpg(job, number[0])
    with suppress(OSError):
        os.killpg(job, signal.SIGKILL)


def _run(
    command: Callable[[], None],
    arguments: list[str],
    changes: dict[str, str | None],
    pools: ThreadpoolController,
) -> int:
    """Returns the exit status. Modules are not torn down, as that takes longer than many jobs."""
    status = 0
    try:
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        # The server's own objects remember what kind of file they were opened on.
        sys.stdout, sys.stderr = (
            open(number, "w", 1, stream.encoding, stream.errors, closefd=False)  # noqa: SIM115
            for number, stream in ((1, sys.stdout), (2, sys.stderr))
        )
        sys.argv[1:], tempfile.tempdir = arguments, None
        _apply_limits(pools)
        gc.enable()
        command()
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
        status = ending.code if isinstance(ending.code, int) else int(bool(ending.code))
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


def _apply_limits(pools: ThreadpoolController) -> None:
    """Give the libraries that are loaded already what they would have read from the environment."""
    openmp, mkl, blas = (int(os.environ[name]) for name in THREAD_LIMITS)
    torch = sys.modules.get("torch")
    most = torch.get_num_threads() if torch else 0  # MKL counts no hyper-threads
    pools.limit(limits={"openmp": openmp, "blas": min(blas, len(os.sched_getaffinity(0)))})
    if torch:
        torch.set_num_threads(min(mkl, most))
    for name, option in MALLOPT.items():
        if name in os.environ:
            with suppress(AttributeError):  # only glibc has it
                ctypes.CDLL(None).mallopt(option, int(os.environ[name]))
