"""Files that cannot be read in any order, copied into a temporary zip, which can."""

import lzma
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from kshotbench.datasets.io.sources import Tree, printable
from kshotbench.errors import InputError

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *TAR_ENDINGS))


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    """The files of a folder, a zip or a tar file."""
    is_tar = path.is_file() and path.name.lower().endswith(TAR_ENDINGS)
    with repacked(_tar_members(path), path) if is_tar else Tree(path) as tree:
        yield tree


@contextmanager
def repacked(files: Iterable[tuple[str, bytes]], shown_as: Path) -> Iterator[Tree]:
    """A tree of these names and contents. No name is ever used as a path on this machine."""
    with TemporaryDirectory(prefix="kshotbench-") as folder:
        path = Path(folder, "files.zip")
        with ZipFile(path, "w") as archive:
            for name, content in files:
                archive.writestr(printable(name), content)
        with Tree(path, shown_as) as tree:
            yield tree


def _tar_members(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if file := archive.extractfile(member):
                    yield member.name.removeprefix("./").lstrip("/"), file.read()
    except KeyError:
        raise InputError(
            f"{member.name} in {path} is a link to a file outside it. Pack it with tar -h."
        ) from None
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        raise InputError(
            f"{path} is not a whole tar file; it may be a web page or a cut-off download. "
            "Replace it with a good copy."
        ) from None
