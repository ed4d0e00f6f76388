"""Vectors from a table's cells: a column for each feature, or a whole vector in one cell."""

import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from kshotbench.datasets.custom import columns
from kshotbench.datasets.custom.columns import Table
from kshotbench.datasets.custom.names import words
from kshotbench.errors import InputError

Vector = NDArray[np.float32]

NUMBER = re.compile(r"[-+\u2212($£€\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%)$£€\s-]*")
"""What a person would take for a number. One that cannot be read is refused, not passed over."""
DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+|\d+,\d+[eE][-+]?\d+)")
"""A comma that cannot be one between thousands."""
THOUSANDS = re.compile(
    r"(?P<whole>[-+]?\d{1,3}(?P<mark>[.,' ])\d{3}((?P=mark)\d{3})*)"
    r"(?!(?P=mark))[.,](?P<fraction>\d+)"
)
"""Such as 1,234.5 or 1.234,5, where the two marks leave no doubt."""
LIST = re.compile(r"\[[-+\d.,eE\s]+\]")
NOT_FEATURES = {"id", "index", "idx", "unnamed", "row", "fold", "label", "class", "target"}
"""Words in the titles of numbers that describe the table, and would give the class away."""


def feature_columns(table: Table, taken: set[int | None]) -> list[int]:
    return [
        column
        for column, (title, cells) in enumerate(zip(table.titles, table.samples, strict=True))
        if column not in taken
        and title
        and not NOT_FEATURES.intersection(words(title))
        and not columns.is_among(title, columns.FILE + columns.LABEL[:-1])
        and 2 * sum(map(_is_number, cells)) > len(cells)
    ]


def array_size(cells: Sequence[Any]) -> int:
    """How many numbers each cell of a column holds, if they are arrays, and else 0."""
    first = cells[0] if cells else None
    if isinstance(first, str) and LIST.fullmatch(first):
        return len(_listed(first))
    return first.size if isinstance(first, np.ndarray) and first.dtype.kind in "biuf" else 0


def from_cell(cell: Any, where: str) -> NDArray[Any]:
    if isinstance(cell, np.ndarray):
        return cell
    try:
        return np.array(_listed(cell), np.float32)
    except (ValueError, AttributeError):
        raise InputError(f"{where} has no whole list of numbers. Mend the row.") from None


class RowReader:
    """Reads the vector of a row from the cells of some columns."""

    def __init__(self, table: Table, features: list[int]) -> None:
        self.features, self.titles = features, [table.titles[column] for column in features]
        cells = (str(cell) for column in features for cell in table.samples[column])
        self.decimal_comma = any(map(DECIMAL_COMMA.fullmatch, cells))

    def __call__(self, cells: Sequence[Any], where: str) -> Vector:
        values = [cells[column] for column in self.features]
        if not self.decimal_comma:
            try:
                return np.array(values, np.float32)
            except (ValueError, TypeError):
                pass
        pairs = zip(values, self.titles, strict=True)
        return np.array(
            [self._number(str(cell), title, where) for cell, title in pairs], np.float32
        )

    def _number(self, cell: str, title: str, where: str) -> float:
        plain = normalize("NFKC", cell).replace("\u2212", "-")
        if grouped := THOUSANDS.fullmatch(plain):
            return float(f"{grouped['whole'].replace(grouped['mark'], '')}.{grouped['fraction']}")
        try:
            # Beside decimal commas a point may be between thousands, so it is not taken either.
            return float(plain.replace(".", "?").replace(",", ".") if self.decimal_comma else plain)
        except ValueError:
            example = "1234,5" if self.decimal_comma else "1234.5"
            raise InputError(
                f"{where} has {cell!r} under {title}. Write a plain number, such as {example}."
            ) from None


def _is_number(cell: object) -> bool:
    return bool(NUMBER.fullmatch(cell)) if isinstance(cell, str) else isinstance(cell, int | float)


def _listed(cell: str) -> list[str]:
    return cell.strip("[]").replace(",", " ").split()
