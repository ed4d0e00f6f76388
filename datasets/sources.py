"""Finding source data on this machine, and reading folders and zips alike."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image

from kshotbench.datasets.bank import Bytes
from kshotbench.errors import InputError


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
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not _hidden(name)]
        yield from (f"{parent}{os.sep}{name}" for name in names)


def stamp(path: Path) -> list[tuple[str, int, int]]:
    """A value that changes when the file, or any file in the folder, does."""
    files = sorted(_files(path.resolve())) if path.is_dir() else [str(path.resolve())]
    stats = zip(files, map(os.stat, files), strict=True)
    return [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]


class Tree:
    """The files of a folder or a zip, less the hidden ones that file managers leave."""

    def __init__(self, path: Path, archive: ZipFile | None) -> None:
        self.path, self.archive = path, archive

    @property
    def names(self) -> list[str]:
        if self.archive:
            names = [name for name in self.archive.namelist() if not name.endswith("/")]
        else:
            start = len(str(self.path)) + 1
            names = [file[start:].replace(os.sep, "/") for file in _files(self.path)]
        return sorted(name for name in names if not _hidden(name))

    def image(self, name: str) -> Image.Image:
        try:
            data = self.archive.read(name) if self.archive else (self.path / name).read_bytes()
            image = Image.open(BytesIO(data))
            image.load()
        except (OSError, SyntaxError, BadZipFile, zlib.error):
            raise InputError(
                f"{name} in {self.path} is missing or unreadable. Replace it with a good copy."
            ) from None
        return image

    def photos(self, names: Sequence[str], size: int) -> Bytes:
        """[n,3,size,size]"""
        images = (self.image(name).convert("RGB") for name in names)
        resized = [image.resize((size, size), Image.Resampling.LANCZOS) for image in images]
        return np.stack([np.asarray(image) for image in resized]).transpose(0, 3, 1, 2)


def by_content(images: Bytes) -> Bytes:
    """In an order that does not depend on how the source named or packed them."""
    return images[sorted(range(len(images)), key=lambda index: images[index].tobytes())]


def _hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in name.split("/"))


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    if path.is_dir():
        yield Tree(path, None)
        return
    try:
        archive = ZipFile(path)
    except BadZipFile:
        raise InputError(
            f"{path} is not a zip; it may be a web page or a cut-off download. "
            "Delete it or replace it with a good copy."
        ) from None
    with archive:
        yield Tree(path, archive)
