"""Reading object storage, through fsspec, with the calls that read a local `Path`.

A folder is listed once in a process, so a million files cost a thousand requests. A fault of the
store is never an `OSError`, or a row would be rejected as if its audio were missing.
"""

import errno
import io
import itertools
import os
import posixpath
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path, PosixPath, PurePosixPath
from typing import IO, Any, NamedTuple, TypeVar

from voxloom.util import hashing
from voxloom.util.errors import VoxloomError, first_sentence
from voxloom.util.threads import ordered_map, shared_cache

T = TypeVar("T")
R = TypeVar("R")
REQUESTS = 12  # under way at once, to hide their latency
BLOCK, LARGEST_BLOCK = 1 << 20, 1 << 24  # bytes in a request; more while a file is read in order
ATTEMPTS, PATIENCE_SECONDS = 6, 30
ASKED_ALONE = 3  # files of a folder, before it is listed instead
UNLISTED = ("http", "https")  # fsspec would look for links in a page
VERSION_KEYS = ("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "mtime", "Last-Modified")
CREDENTIALS = (
    "Give the plain address, and put credentials where the store's own tools find them, such as "
    "~/.aws/credentials."
)
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_asked = Counter[str]()


class StorageError(VoxloomError):
    """The store does not answer, or refuses."""


class _Entry(NamedTuple):
    is_folder: bool
    size: int = 0
    version: int = 0  # a hash of its ETag, or of the nearest that the store has


def is_url(text: object) -> bool:
    return isinstance(text, RemotePath) or (isinstance(text, str) and bool(_URL.match(text)))


def may_hold_a_secret(url: str) -> bool:
    """A password before its host, or a query, which may be a signature."""
    return bool(re.match(r"[^/]*//[^/]*:[^/]*@|[^?]*\?.*=", url))


def as_path(text: str | Path) -> Path:
    if isinstance(text, Path) or not _URL.match(text):
        return Path(text) if isinstance(text, str) else text
    if may_hold_a_secret(text):
        shown = re.sub(r"(?<=//)[^/]*@|(?<=\?).*", "…", text)
        raise VoxloomError(f"{shown} may hold a secret, which would be stored. {CREDENTIALS}")
    scheme, _, rest = text.partition("://")
    return RemotePath(f"{scheme.lower()}:/{posixpath.normpath(rest)}")


def joined(folder: Path, written: str) -> Path:
    """`folder / written`, where either may be a URL."""
    return as_path(written) if is_url(written) else folder / written


def is_file(path: Path) -> bool:
    """It never raises for a name that no file can have."""
    return path.is_file() if isinstance(path, RemotePath) else os.path.isfile(path)  # noqa: PTH113


def exists(path: Path) -> bool:
    return path.exists() if isinstance(path, RemotePath) else os.path.exists(path)  # noqa: PTH110


def map_audio(
    work: Callable[[T], R], items: Iterable[T], threads: int, audio_of: Callable[[T], object]
) -> Iterator[R]:
    """`ordered_map`, with more threads if the first items' audio is at URLs: most then wait."""
    items = iter(items)
    first = list(itertools.islice(items, REQUESTS))
    waiting = REQUESTS * any(isinstance(audio_of(item), RemotePath) for item in first)
    yield from ordered_map(work, itertools.chain(first, items), threads + waiting)


class RemotePath(PosixPath):
    """A URL, whose first part is its scheme. It can only be read."""

    def __str__(self) -> str:
        scheme, slash, rest = super().__str__().partition(":/")
        return f"{scheme}://{rest.lstrip('/')}" if slash else scheme

    def __truediv__(self, name: Any) -> Any:
        name = os.fspath(name)
        return as_path(name if name.startswith("/") or is_url(name) else f"{self}/{name}")

    @property
    def parents(self) -> Any:
        return [folder for folder in super().parents if len(folder.parts) > 1]

    def relative_to(self, *other: Any, **options: Any) -> Any:
        return Path(*self.parts).relative_to(*Path(*other).parts, **options)

    def absolute(self) -> "RemotePath":
        return self

    def resolve(self, strict: bool = False) -> "RemotePath":
        return self

    def exists(self, **_: object) -> bool:
        return self._entry() is not None

    def is_dir(self, **_: object) -> bool:
        return bool((entry := self._entry()) and entry.is_folder)

    def is_file(self, **_: object) -> bool:
        return bool((entry := self._entry()) and not entry.is_folder)

    def stat(self, **_: object) -> os.stat_result:
        if not (entry := self._entry()):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        mode = stat.S_IFDIR if entry.is_folder else stat.S_IFREG
        fields = mode, 0, 0, 1, 0, 0, entry.size, 0, 0, 0
        return os.stat_result(fields, {"st_mtime_ns": entry.version})

    def stamp(self) -> list[int] | None:
        """It changes with a file's content, and with the names in a folder."""
        if not (entry := self._entry()):
            return None
        names = sorted(_listing(str(self)) or ()) if entry.is_folder else None
        return [entry.size, entry.version if names is None else hashing.number(names)]

    def iterdir(self) -> Any:
        if (names := _listing(str(self))) is None:
            raise StorageError(
                f"{self} cannot be listed. Allow that, or list its files in a table."
            )
        return (self / name for name in names)

    def glob(self, pattern: Any, **_: object) -> Any:
        """Only of the names in this folder."""
        inside = self.iterdir() if self.is_dir() else ()
        return (path for path in inside if PurePosixPath(path.name).match(pattern))

    def rglob(self, pattern: Any, **_: object) -> Any:
        yield from self.glob(pattern)
        for folder in filter(RemotePath.is_dir, self.glob("*")):
            yield from folder.rglob(pattern)

    def open(self, mode: str = "r", buffering: int = -1, *text: Any, **named: Any) -> Any:
        assert mode in ("r", "rt", "rb"), "results stay on the file system"
        file = _opened(self)
        return file if mode == "rb" else io.TextIOWrapper(file, *text, **named)

    def _entry(self) -> _Entry | None:
        folder = str(self.parent)
        _asked[folder] += _asked[folder] <= ASKED_ALONE
        is_listed = len(self.parts) > 2 and _asked[folder] > ASKED_ALONE
        if is_listed and (names := _listing(folder)) is not None:
            return names.get(self.name)
        return _alone(str(self))


@cache
def _alone(url: str) -> _Entry | None:
    with suppress(FileNotFoundError):
        return _entry_of(_ask(url, lambda store: store.info(url)))
    return None


def _listing(url: str) -> dict[str, _Entry] | None:
    """None where the store allows only to read files."""
    _asked[url] = ASKED_ALONE + 1
    return None if url.partition(":")[0] in UNLISTED else _listings(url)


@cache
def _listings(url: str) -> dict[str, _Entry] | None:
    def listed(store: Any) -> dict[str, _Entry] | None:
        try:
            found = {info["name"].rstrip("/"): info for info in store.ls(url, detail=True)}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except PermissionError:
            return None
        found.pop(store._strip_protocol(url), None)  # a file, or the marker of an empty folder
        return {posixpath.basename(name): _entry_of(info) for name, info in found.items()}

    return _ask(url, listed)


def _entry_of(info: dict[str, Any]) -> _Entry:
    if info["type"] == "directory":
        return _Entry(True)
    version = next((str(info[key]) for key in VERSION_KEYS if info.get(key)), "")
    return _Entry(False, info["size"] or 0, hashing.number(version))


@lru_cache(2 * REQUESTS)  # a file is often opened twice in a row
def _first_block(url: str) -> bytes:
    def read(store: Any) -> bytes:
        try:
            return bytes(store.cat_file(url, start=0, end=BLOCK))
        except FileNotFoundError:
            raise
        except Exception:
            if store.size(url):
                raise
            return b""  # no range of an empty file is valid

    return _ask(url, read)


def _opened(path: RemotePath) -> IO[bytes]:
    """A small file takes one request."""
    if len(first := _first_block(url := str(path))) != BLOCK:
        return io.BytesIO(first)
    return io.BufferedReader(_Ranges(url, path.stat().st_size, first))


class _Ranges(io.RawIOBase):
    """A fault ends the reading, and is raised on closing: a decoder in C would swallow it."""

    def __init__(self, url: str, size: int, first: bytes) -> None:
        self.name, self._size, self._place = url, size, 0
        self._block, self._block_start = first, 0
        self._fault: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        if self._fault or self._place >= self._size:
            return 0
        if not 0 <= (offset := self._place - self._block_start) < len(self._block):
            wanted = min(2 * offset, LARGEST_BLOCK) if offset == len(self._block) else BLOCK // 4
            span, offset = {"start": self._place, "end": min(self._place + wanted, self._size)}, 0
            try:
                self._block = _ask(self.name, lambda store: store.cat_file(self.name, **span))
            except (StorageError, FileNotFoundError) as error:
                self._fault = error
                return 0
            self._block_start = self._place
        part = memoryview(self._block)[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        self._place += len(part)
        return len(part)

    def close(self) -> None:
        super().close()
        fault, self._fault = self._fault, None
        if fault:
            raise fault


@shared_cache(16)
def _store(scheme: str, process: int) -> Any:
    """A fork cannot use its parent's connections."""
    import fsspec

    try:
        return fsspec.filesystem(scheme, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        cure = first_sentence(error) if isinstance(error, ImportError) else "Check its spelling"
        raise StorageError(f"{scheme}:// cannot be read. {cure}.") from None


def _ask(url: str, request: Callable[[Any], T]) -> T:
    import tenacity

    def may_pass(error: BaseException) -> bool:
        is_final = isinstance(error, FileNotFoundError | PermissionError) or _lacks_keys(error)
        return isinstance(error, Exception) and not is_final

    def attempt() -> T:
        try:
            return request(store)
        except FileNotFoundError as error:  # over HTTP, fsspec calls any fault that
            cause = error.__cause__
            is_fault = url.startswith(UNLISTED) and cause and getattr(cause, "status", 0) != 404
            raise (cause if cause and is_fault else error) from None

    store = _store(url.partition(":")[0], os.getpid())
    retrying = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_after_delay(PATIENCE_SECONDS),
        wait=tenacity.wait_exponential(0.2),
        retry=tenacity.retry_if_exception(may_pass),
        reraise=True,
    )
    try:
        return retrying(attempt)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
    except Exception as error:  # each store has errors of its own
        fault = error
    is_refused = isinstance(fault, PermissionError) or _lacks_keys(fault)
    cure = "your credentials" if is_refused else "the network and the endpoint"
    said = re.sub(r"\?\S+", "", first_sentence(fault))  # a redirect may be signed
    raise StorageError(f"{url} cannot be read ({said}). Check {cure}, and run it again.")


def _lacks_keys(error: BaseException) -> bool:
    return "Credential" in type(error).__name__
