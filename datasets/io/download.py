"""Downloads that are checked by their sums, retried, and resumed where they stopped."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import requests
from filelock import FileLock, Timeout

from kshotbench.console import download_progress
from kshotbench.errors import DataUnavailable
from kshotbench.files import cache_folder, usual_cache_folder

log = logging.getLogger("kshotbench")

TIMEOUT = (3, 10)
"""Seconds to wait for a connection, and for each piece of the answer."""
PAUSES: tuple[float, ...] = (0.25, 0.5, 2, 4, 8, 16)
"""Seconds before each retry. An attempt that gets further than any before starts them afresh."""
FIRST_CONTACT = 2
"""No retry starts later than this many seconds unless data has come: there may be no network."""
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


class _Refused(Exception):
    """A failure that trying again would not mend."""


class _Interrupted(Exception):
    """A failure that may pass."""


def download(base: str, name: str, md5: str) -> Path:
    """The file `name`, from the cache, else from KSHOTBENCH_MIRROR if it is set, else `base`."""
    url = f"{(os.environ.get('KSHOTBENCH_MIRROR') or base).rstrip('/')}/{name}"
    if _has_checksum(cached := usual_cache_folder() / "downloads" / name, md5):
        return cached
    path = cache_folder() / "downloads" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{md5}.part")
    with _exclusive(path):
        if _has_checksum(path, md5):  # Another process may have fetched it in the meantime.
            return path
        try:
            _fetch_checked(url, partial, md5)
        except (_Refused, _Interrupted) as cause:
            resume = "Run again to resume, or get" if partial.exists() else "Get"
            raise DataUnavailable(
                f"Cannot download {url}: {cause}. {resume} the file another way, "
                "and set KSHOTBENCH_DATA to its folder."
            ) from None
        partial.replace(path)
    return path


def _has_checksum(path: Path, md5: str) -> bool:
    try:
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    except OSError:
        return False
    return checksum.hexdigest() == md5


@contextmanager
def _exclusive(path: Path) -> Iterator[None]:
    """Only one process at a time downloads a file. The lock ends with its process."""
    lock = FileLock(path.with_name(f"{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process, which is downloading %s", path.name)
        lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):  # Whoever waits for this file notices, and locks a new one.
            Path(lock.lock_file).unlink()
        lock.release()


def _fetch_checked(url: str, partial: Path, md5: str) -> None:
    """If the part from an earlier run turns out to be damaged, the whole file is fetched anew."""
    for _ in range(2 if partial.exists() else 1):
        _fetch_with_retries(url, partial)
        if _has_checksum(partial, md5):
            return
        partial.unlink()
    raise _Refused("its checksum is wrong")


def _fetch_with_retries(url: str, partial: Path) -> None:
    furthest = initial = _size(partial)
    log.info("Downloading %s%s", url, f", from {initial / 1e6:.1f} MB on" if initial else "")
    started, pauses = time.monotonic(), iter(PAUSES)
    while True:
        try:
            return _fetch_rest(url, partial)
        except _Interrupted as cause:
            if _size(partial) > furthest:
                furthest, pauses = _size(partial), iter(PAUSES)
            pause, contact = next(pauses, None), furthest > initial
            if pause is None or not (contact or time.monotonic() + pause < started + FIRST_CONTACT):
                raise
            if contact:
                log.info("At %.1f MB %s. Trying again.", furthest / 1e6, cause)
            time.sleep(pause)


def _fetch_rest(url: str, partial: Path) -> None:
    """One request, for what `partial` lacks. A server that cannot resume sends the whole file."""
    start = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            if start and response.status_code == requests.codes.range_not_satisfiable:
                return  # Nothing is left to fetch. The checksum tells whether all is well.
            if not response.ok:
                kind = _Interrupted if response.status_code in TRANSIENT_STATUSES else _Refused
                raise kind(f"the server answered {response.status_code} {response.reason}")
            resumed = response.status_code == requests.codes.partial_content
            _save(response, partial, start if resumed else 0, url.rpartition("/")[2])
    except ValueError:
        raise _Refused("that is no valid address") from None
    except requests.RequestException as error:
        raise _Interrupted(f"the connection failed ({type(error).__name__})") from None


def _save(response: requests.Response, partial: Path, start: int, name: str) -> None:
    chunks = response.iter_content(1 << 14)
    first = next(chunks, b"")
    if not start and first.lstrip().startswith(b"<"):
        raise _Refused("the server sent an HTML page, perhaps a proxy's or a login page")
    length = response.headers.get("Content-Length", "")
    total = start + int(length) if length.isdecimal() else None
    with (
        partial.open("ab" if start else "wb") as file,
        download_progress(name, start, total) as advance,
    ):
        for chunk in chain([first], chunks):
            advance(file.write(chunk))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
