"""NumPy's files. Each array is a column, and x_train and y_train are those of a split's table."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from kshotbench.datasets.bank import Split
from kshotbench.datasets.custom import columns
from kshotbench.datasets.custom.columns import Row, Table
from kshotbench.datasets.custom.names import split_word, splits_of, words
from kshotbench.datasets.io.sources import Tree
from kshotbench.errors import InputError

Arrays = Mapping[str, NDArray[Any]]


def load(tree: Tree, name: str) -> dict[str, NDArray[Any]]:
    """The arrays in a .npz file, the fields of a structured .npy file, or its one array."""
    try:
        with tree.open(name) as file:
            content = np.load(file, allow_pickle=False)
            if not isinstance(content, np.ndarray):
                return {key: np.asarray(array) for key, array in content.items()}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error):
        raise InputError(
            f"{tree.describe(name)} is cut off, or holds Python objects, which could run code. "
            "Save plain arrays, with text as np.array(labels, dtype=str)."
        ) from None
    return {key: content[key] for key in content.dtype.names or ()} or {Path(name).stem: content}


def labels_beside(path: Path) -> Path | None:
    """y_train.npy for X_train.npy, birds_labels.npy for birds.npy, or else labels.npy."""

    def subject(file: Path, role: columns.Titles) -> list[str]:
        return [word for word in words(file.stem) if not columns.is_among(word, role)]

    siblings = [own for own in sorted(path.parent.glob("*.npy")) if own != path]
    labels = [own for own in siblings if subject(own, columns.LABEL) != words(own.stem)]
    wanted: list[list[str]] = [subject(path, columns.ARRAY), []]
    return next(
        (own for rest in wanted for own in labels if subject(own, columns.LABEL) == rest), None
    )


def tables_of(arrays: Arrays, where: str) -> list[Table]:
    splits = splits_of(arrays)
    parts: dict[Split | None, dict[str, NDArray[Any]]] = defaultdict(dict)
    for key, array in arrays.items():
        if not splits:
            parts[None][key] = array
        elif key in splits:
            title = "_".join(word for word in words(key) if not split_word(word))
            parts[splits[key]][title] = array
    return [_table(own, where, split) for split, own in parts.items()]


def _table(arrays: Arrays, where: str, split: Split | None) -> Table:
    where += f", {split} split" if split else ""
    largest = max(arrays, key=lambda key: (arrays[key].ndim, arrays[key].size))
    count = len(np.atleast_1d(arrays[largest]))
    kept = {key: array for key, array in arrays.items() if array.shape[:1] == (count,)}
    labels = [key for key in arrays if columns.is_among(key, columns.LABEL)]
    if labels and not kept.keys() & labels:
        raise InputError(
            f"{where}: {largest} has the shape {arrays[largest].shape}, and {labels[0]} "
            f"{arrays[labels[0]].shape}. Give one label for each row."
        )
    return Table(where, list(kept), partial(_rows, kept), split)


def _rows(arrays: Arrays) -> Iterator[Row]:
    cells = [own.ravel().tolist() if own.size == len(own) else own for own in arrays.values()]
    return ((f"row {number}", row) for number, row in enumerate(zip(*cells, strict=True)))
