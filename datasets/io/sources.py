"""Finding source data on this machine, and reading folders and zips alike."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import IO, Self
from zipfile import BadZipFile, ZipFile

from PIL import Image

from kshotbench.datasets.bank import Bytes
from kshotbench.datasets.io.pictures import COMMON_FORMATS, FORMATS, SUFFIXES, opened
from kshotbench.errors import InputError
from kshotbench.files import RESULTS_MARKER

Stamp = list[tuple[str, int, int, int]]

SIGNS_OF_RESULTS = (RESULTS_MARKER, "leaderboard.md", "leaderboard.json")
RESULT_PARTS = ("figures/", "records/", "traces/", "leaderboard.", "curves.png")


def find(*names: str, inside: tuple[str, ...]) -> Path | None:
    """The first of `names` in KSHOTBENCH_DATA, or in one of its subfolders `inside`."""
    setting = os.environ.get("KSHOTBENCH_DATA")
    if not setting:
        return None
    root = Path(setting).expanduser()
    if not root.is_dir():
        raise InputError(f"KSHOTBENCH_DATA is {setting!r}, which is no folder. Fix or unset it.")
    paths = (root / folder / name for name in names for folder in ("", *inside))
    return next((path for path in paths if path.exists()), None)


def _files(folder: Path) -> Iterator[str]:
    """Links are followed, except back into a folder that they are in."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        links = [name for name in folders if (here / name).is_symlink()]
        above = {own.resolve() for own in (here, *here.parents)} if links else set()
        loops = {name for name in links if (here / name).resolve() in above}
        folders[:] = [name for name in folders if not _hidden(name) and name not in loops]
        yield from (f"{parent}{os.sep}{name}" for name in names)


def _without_results(names: list[str]) -> list[str]:
    """Leave out what kshotbench wrote, since a run may keep its results inside its dataset."""
    results = ["results/local/"]  # The default, where `data` also puts its contact sheets.
    for name in names:
        if name.endswith(SIGNS_OF_RESULTS):
            folder = name[: name.rfind("/") + 1]
            if folder and name.endswith(RESULTS_MARKER):
                results.append(folder)
            else:  # The folder may hold the user's files too.
                results += [folder + part for part in RESULT_PARTS]
    prefixes = tuple(results)
    return [name for name in names if not name.startswith(prefixes)]


def printable(name: str) -> str:
    """A file's name as text. A byte that is not UTF-8, as in a Latin-1 name, is written %E9."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:X}", name)


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122


def _hidden(name: str) -> bool:
    return any(
        part.startswith((".", "__MACOSX", "@eaDir")) and part != "." for part in name.split("/")
    )


def stamp(path: Path) -> Stamp:
    """A value that changes when the file, or any file in the folder, does."""
    return stamp_files(sorted(_files(path.resolve())) if path.is_dir() else [str(path.resolve())])


def stamp_files(files: Sequence[str]) -> Stamp:
    try:
        stats = list(map(os.stat, files))
    except OSError as error:
        raise _missing(error) from None
    return [
        (file, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        for file, s in zip(files, stats, strict=True)
    ]


def _missing(error: OSError) -> InputError:
    return InputError(f"Cannot read {error.filename}: {error.strerror}. Check the path.")


class Tree:
    """The files of a folder, or of a zip that is read in place, less hidden ones and results."""

    def __init__(self, path: Path, shown_as: Path | None = None) -> None:
        self.path = path
        self.shown_as = shown_as or path
        """The path that messages give, if this is a temporary copy."""
        try:
            self.archive = None if path.is_dir() else ZipFile(path, metadata_encoding="utf-8")
        except BadZipFile:
            raise InputError(
                f"{path} is not a zip; it may be a web page or a cut-off download. "
                "Delete it or replace it with a good copy."
            ) from None
        except UnicodeDecodeError:
            raise InputError(f"The names in {path} are not UTF-8. Unpack it first.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.archive:
            self.archive.close()

    @cached_property
    def names(self) -> list[str]:
        if self.archive:
            names = [name for name in self.archive.namelist() if not name.endswith("/")]
        else:
            start = len(str(self.path).rstrip(os.sep)) + 1
            names = [file[start:].replace(os.sep, "/") for file in _files(self.path)]
        return sorted(name for name in _without_results(names) if not _hidden(name))

    @cached_property
    def pictures(self) -> list[str]:
        """The images, by their suffixes, or by their content if a suffix is unknown or missing."""
        by_suffix = defaultdict(list)
        for name in self.names:
            by_suffix[suffix_of(name)].append(name)
        found = []
        for suffix, names in by_suffix.items():
            if suffix in SUFFIXES:
                found += names
            elif any(map(self._holds_a_picture, names[:: len(names) // 3 + 1])):
                found += filter(self._holds_a_picture, names)
        return sorted(found)

    def _holds_a_picture(self, name: str) -> bool:
        if not self.has(name):
            return False
        try:
            with self.picture(name, COMMON_FORMATS):
                return True
        except InputError:
            return False

    def stamp(self, names: Sequence[str]) -> Stamp:
        root = self.path.resolve()
        return stamp_files([f"{root}{os.sep}{name}" for name in names])

    def has(self, name: str) -> bool:
        if self.archive:
            return name in self.archive.NameToInfo
        return os.path.isfile(self.path / name)  # noqa: PTH113, as it accepts a name of any length.

    def describe(self, name: str) -> str:
        return printable(str(self.shown_as / name))

    def open(self, name: str) -> IO[bytes]:
        try:
            return self.archive.open(name) if self.archive else (self.path / name).open("rb")
        except OSError as error:
            raise _missing(error) from None
        except KeyError:
            raise InputError(f"Cannot read {self.describe(name)}: No such file.") from None
        except (BadZipFile, RuntimeError):
            raise InputError(f"{self.path} is damaged or encrypted. Unpack it first.") from None

    def picture(
        self, name: str, formats: tuple[str, ...] = FORMATS
    ) -> AbstractContextManager[Image.Image]:
        return opened(self.open(name), self.describe(name), formats)


def by_content(images: Bytes) -> Bytes:
    """In an order that does not depend on how the source named or packed them."""
    return images[sorted(range(len(images)), key=lambda index: images[index].tobytes())]


def fingerprint(image: Bytes) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()
