"""Finding source data on this machine, and reading folders and zips alike."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self
from zipfile import BadZipFile, ZipFile

from PIL import Image

from kshotbench.datasets.bank import Bytes
from kshotbench.datasets.io.pictures import opened
from kshotbench.errors import InputError

Stamp = list[tuple[str, int, int, int]]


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


def _hidden(name: str) -> bool:
    return any(
        part.startswith((".", "__MACOSX", "@eaDir")) and part != "." for part in name.split("/")
    )


def stamp(path: Path) -> Stamp:
    """A value that changes when the file, or any file in the folder, does."""
    return _stamp(sorted(_files(path.resolve())) if path.is_dir() else [str(path.resolve())])


def _stamp(files: Sequence[str]) -> Stamp:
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
    """The files of a folder or a zip, less the hidden ones. A zip is read in place."""

    def __init__(self, path: Path) -> None:
        self.path = path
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

    @property
    def names(self) -> list[str]:
        if self.archive:
            names = [name for name in self.archive.namelist() if not name.endswith("/")]
        else:
            start = len(str(self.path).rstrip(os.sep)) + 1
            names = [file[start:].replace(os.sep, "/") for file in _files(self.path)]
        return sorted(name for name in names if not _hidden(name))

    def stamp(self, names: Sequence[str]) -> Stamp:
        root = self.path.resolve()
        return stamp(root) if self.archive else _stamp([str(root / name) for name in names])

    def picture(self, name: str) -> AbstractContextManager[Image.Image]:
        try:
            file = self.archive.open(name) if self.archive else (self.path / name).open("rb")
        except OSError as error:
            raise _missing(error) from None
        except (BadZipFile, RuntimeError):
            raise InputError(f"{self.path} is damaged or encrypted. Unpack it first.") from None
        return opened(file, str(self.path / name))


def by_content(images: Bytes) -> Bytes:
    """In an order that does not depend on how the source named or packed them."""
    return images[sorted(range(len(images)), key=lambda index: images[index].tobytes())]


def fingerprint(image: Bytes) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()
