"""Writing files so that a half-written one is never seen, and the folders that they go in."""

import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import gettempdir
from typing import BinaryIO
from uuid import uuid4

from platformdirs import user_cache_path

import kshotbench

RESULTS_MARKER = ".kshotbench-results"
"""An empty file that tells the dataset readers that its folder holds results, not a class."""

_PARTIAL = re.compile(r"\.kshotbench-[0-9a-f]{32}\.partial")
_RESULT_NAMES = re.compile(
    r"records|weights|checkpoints|failures|traces|figures|leaderboard\.\w+|curves\.png"
)


def source_folders() -> list[Path]:
    """The package's folder and its three parts, which a checkout keeps outside it."""
    roots = list(map(Path, kshotbench.__path__))
    parts = (root / name for root in roots for name in ("bench", "datasets", "methods"))
    return [roots[0], *filter(Path.is_dir, parts)]


def usual_cache_folder() -> Path:
    """The user's cache folder. It may be read-only, and still hold files that are worth reading."""
    return user_cache_path("kshotbench")


def cache_folder() -> Path:
    """A cache folder that can be written to. A worker finds the same one as its parent."""
    usual = usual_cache_folder()
    return usual if is_writable(usual) else _private_folder()


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder` and in its subfolders. It is created if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        subfolders = [path for path in folder.iterdir() if path.is_dir()]
    except OSError:
        return False
    return all(os.access(path, os.W_OK | os.X_OK) for path in (folder, *subfolders))


def _private_folder() -> Path:
    """A temporary folder that is this user's alone, since compiled code is loaded from it."""
    user = os.getuid() if os.name == "posix" else 0  # On Windows, each user has a temporary folder.
    for attempt in count():
        folder = Path(gettempdir(), f"kshotbench-cache-{user}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        status = folder.lstat()
        private = status.st_uid == user and status.st_mode & 0o777 == 0o700
        if stat.S_ISDIR(status.st_mode) and (private or os.name != "posix"):
            break
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk.

    A link is followed, and a file keeps its permissions. A pipe or a device is written directly.
    """
    try:
        with path.open("ab") if _is_stream(path) else _atomic(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _is_stream(path: Path) -> bool:
    """Whether it is no ordinary file, or stands for an open descriptor as /dev/stdout does."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return True
    except FileNotFoundError:
        return False
    while not re.fullmatch(r"/(dev|proc/\d+)/fd", os.path.realpath(path.parent)):
        if not path.is_symlink():
            return False
        path = path.parent / path.readlink()
    return True


@contextmanager
def _atomic(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".kshotbench-{uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            _copy_permissions(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _copy_permissions(source: Path, target: Path) -> None:
    """As far as the source exists, and the user and the file system allow."""
    with suppress(OSError):
        status = source.stat()
        target.chmod(stat.S_IMODE(status.st_mode))
        if os.name == "posix":
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)


def sweep(folder: Path) -> None:
    """Remove the partial files that a killed `replacing` left, once they are an hour old."""
    for path in folder.rglob(".kshotbench-*.partial"):
        with suppress(OSError):
            if _PARTIAL.fullmatch(path.name) and path.lstat().st_mtime < time.time() - 3600:
                path.unlink()


def mark_results(folder: Path) -> None:
    """Create a results folder, and mark it so that a dataset around it passes over it.

    Call it before writing there. A folder that holds anything but earlier results is not marked.
    """
    folder.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in folder.iterdir()]
    visible = [name for name in names if not name.startswith(".")]
    # A user's classes may be called `figures` and `records`, so those names alone prove nothing.
    written_here = ".lock" in names or "leaderboard.md" in names
    if not visible or (written_here and all(map(_RESULT_NAMES.fullmatch, visible))):
        (folder / RESULTS_MARKER).touch()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def digest(*parts: object) -> str:
    """Sixteen hex digits that stand for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
