"""From what a table says, be it a path, a file's name or a bare id, to an image file."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from kshotbench.datasets.bank import Split
from kshotbench.datasets.custom.layouts import MASK_FOLDERS
from kshotbench.datasets.custom.names import some, splits_of, text, words
from kshotbench.datasets.io.pictures import SUFFIXES
from kshotbench.datasets.io.sources import Tree
from kshotbench.errors import InputError

DEPTH = 3
"""How many levels of folders below a table are searched."""


class ImageFinder:
    """`folder` is where in the tree the table is."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self.tree, self.folder = tree, folder

    def candidates(self, value: str) -> list[str]:
        value = value.replace("\\", "/")
        path = posixpath.join(self.folder, value)
        if self.tree.archive:
            path = posixpath.normpath(path)
        if self.tree.has(path):
            return [path]
        ending = "/" + text(posixpath.normpath(value))
        return [
            file
            for file in self._by_name.get(posixpath.basename(ending), [])
            if any(f"/{text(own)}".endswith(ending) for own in (file, file.rpartition(".")[0]))
        ]

    def find(self, value: str, label: str, split: Split | None, where: str) -> str:
        """Of several files with the name, the one in the row's class or split, and not a mask."""
        files = self.candidates(value)
        if not files:
            raise InputError(
                f"{where} names {value}: No such file, there or in a folder below. Check the path."
            )
        preferences: list[Callable[[list[str]], bool]] = [
            lambda folders: label in folders,
            lambda folders: split in splits_of(folders).values(),
            lambda folders: not MASK_FOLDERS.intersection(words(" ".join(folders))),
        ]
        for suits in preferences:
            if len(files) > 1:
                files = [file for file in files if suits(file.split("/")[:-1])] or files
        if len(files) > 1:
            raise InputError(f"{where} names {value}, which may be {some(files)}. Give its path.")
        return files[0]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """The images near the table, by their names with and without the suffix."""
        files = defaultdict(list)
        for file in self.tree.names if self.tree.archive else self._nearby():
            if file.lower().endswith(SUFFIXES):
                name = text(posixpath.basename(file))
                files[name].append(file)
                files[name.rpartition(".")[0]].append(file)
        return files

    def _nearby(self) -> Iterator[str]:
        start = self.tree.path / self.folder
        for parent, folders, names in os.walk(start, followlinks=True):
            parts = Path(parent).relative_to(start).parts
            folders[:] = sorted(own for own in folders if own[0] != "." and len(parts) < DEPTH)
            yield from (posixpath.join(self.folder, *parts, name) for name in sorted(names))
