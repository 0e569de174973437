"""Hands a `voxloom job` to the fork server, and stands in for the job's process until it ends.

Every job of a local run starts with this module, so it imports as little as it can.
"""

import marshal
import os
import resource
import select
import signal
import socket
import sys
from contextlib import suppress

ADDRESS = "VOXLOOM_FORK_SERVER"
SERVER_OPTION = "--fork-server"
ACCEPTED = b"+"
FORWARDED = [
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGCONT),
]


def hand_over(arguments: list[str]) -> None:
    """Exit as the job does. Returns only if no server has taken it, and nothing has been done."""
    if not (address := os.environ.get(ADDRESS)):
        return
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(address)
            if not is_same_user(server):
                return
            request = marshal.dumps((arguments, dict(os.environ), process_traits()))
            socket.send_fds(server, [b"\0"], [0, 1, 2, folder := os.open(".", os.O_PATH)])
            os.close(folder)
            server.sendall(request)
            if server.recv(1) != ACCEPTED:
                return
        except OSError:
            return
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        status = _wait_for_job(server)
    if status < 0:  # die of the same signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or this core would replace the job's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _wait_for_job(server: socket.socket) -> int:
    # A handler in Python would not run for a signal that came just before a blocking call.
    signals, wakeup = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup)
    for number in FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: None)
    with suppress(OSError):  # the job has just ended
        while server.fileno() not in select.select([server.fileno(), signals], [], [])[0]:
            server.sendall(received := os.read(signals, 1))
            if received[0] == signal.SIGTSTP:
                signal.raise_signal(signal.SIGSTOP)
    try:
        return int(server.recv(16))
    except (OSError, ValueError):  # the job's parent was killed, and the job with it
        return -signal.SIGKILL


def is_same_user(connection: socket.socket) -> bool:
    pid_uid_gid = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return memoryview(pid_uid_gid).cast("I")[1] == os.getuid()


def process_traits() -> str:
    """What a fork inherits from the server, and so must be the same in the client."""
    os.umask(umask := os.umask(0o077))
    kinds = resource.RLIMIT_AS, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE, resource.RLIMIT_CPU
    limits = list(map(resource.getrlimit, kinds))
    return str([sys.executable, __file__, umask, os.nice(0), os.sched_getaffinity(0), limits])
