"""Hiding what a C library prints, where it has no option for that."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def c_stderr_hidden() -> Iterator[None]:
    """It swaps C's stream, which glibc allows. Redirecting the descriptor would also lose what
    Python's other threads log meanwhile."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    stream, usual, null = _streams()
    stream.value = null
    try:
        yield
    finally:
        stream.value = usual


@cache
def _streams() -> tuple[ctypes.c_void_p, int, int]:
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    usual = ctypes.addressof(ctypes.c_char.in_dll(libc, "_IO_2_1_stderr_"))
    return ctypes.c_void_p.in_dll(libc, "stderr"), usual, libc.fopen(os.devnull.encode(), b"we")
