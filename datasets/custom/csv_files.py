"""CSV files as people and spreadsheets save them."""

import csv
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from io import TextIOWrapper
from itertools import islice

from kshotbench.datasets.custom import columns
from kshotbench.datasets.custom.columns import Row, Table
from kshotbench.datasets.custom.names import some
from kshotbench.datasets.io.pictures import SUFFIXES
from kshotbench.datasets.io.sources import Tree
from kshotbench.errors import InputError

ENDINGS = (".csv", ".tsv", ".txt")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 20
"""Lines of titles and notes may come before the header."""


def read(tree: Tree, name: str, named: Iterable[str | None] = ()) -> Table:
    """`named` are titles that the user gave, which help to find the header."""
    where = tree.describe(name)

    def lines() -> Generator[str, None, None]:
        with TextIOWrapper(tree.open(name), "utf-8-sig") as file:
            try:
                yield from file
            except UnicodeDecodeError:
                raise InputError(f'{where} is not UTF-8 text. Save it as "CSV UTF-8".') from None

    with closing(lines()) as start:
        head = list(islice(start, HEADER_WITHIN))
    separator, header_line, titles = _header(head, list(filter(None, named)), where)

    def rows() -> Iterator[Row]:
        for line, cells in _records(lines(), separator, where):
            if line > header_line and any(cells) and cells != titles:
                if any(cells[len(titles) :]):
                    raise InputError(
                        f"{where}, line {line}, has more cells than the header. Quote its text."
                    )
                yield f"line {line}", cells[: len(titles)] + [""] * (len(titles) - len(cells))

    return Table(where, titles, rows)


def _records(lines: Iterable[str], separator: str, where: str) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row. A quote that is left open would swallow rows."""
    pending: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            pending.append(line)
            yield line

    first = 1
    try:
        for cells in csv.reader(noted(), delimiter=separator, skipinitialspace=True):
            if len(pending) > 1:
                list(csv.reader(pending, delimiter=separator, skipinitialspace=True, strict=True))
            yield first, [cell.strip() for cell in cells]
            first += len(pending)
            pending.clear()
    except csv.Error:
        raise InputError(
            f"{where}, line {first}, opens a quote that is not closed. Close it or remove it."
        ) from None


def _header(head: list[str], named: list[str], where: str) -> tuple[str, int, list[str]]:
    """The separator, and the line and the cells of the header.

    It is the row with the most known titles, or failing that the first of full width.
    """
    rows = []
    for separator in SEPARATORS:
        with suppress(InputError):  # The last lines may be part of a longer row.
            for line, cells in _records(head, separator, where):
                rows.append((separator, line, cells))
    roles = [columns.FILE + columns.IDENTIFIER, columns.LABEL]
    roles += [({columns.title_key(title)},) for title in named]
    widest = max((sum(map(bool, cells)) for _, _, cells in rows), default=0)

    def merit(row: tuple[str, int, list[str]]) -> tuple[int, bool, int]:
        _, line, cells = row
        filled = sum(map(bool, cells))
        known = sum(any(columns.is_among(cell, role) for cell in cells) for role in roles)
        return known * (filled > 1 and not _is_data(cells)), filled >= max(2, widest - 1), -line

    separator, line, titles = max(rows, key=merit, default=(",", 0, []))
    if not any(titles) or _is_data(titles):
        start = f"starts with {some(titles, 3)}, and has" if any(titles) else "has"
        raise InputError(f"{where} {start} no header. Add one, such as file,label.")
    return separator, line, titles


def _is_data(cells: list[str]) -> bool:
    """Whether a row names an image, or is decimals with no title of a label among them."""
    if any(cell.lower().endswith(SUFFIXES) for cell in cells):
        return True
    decimals = sum(bool(re.match(r"-?\d+[.,]\d", cell)) for cell in cells)
    return 2 * decimals > len(cells) and not any(columns.is_among(c, columns.LABEL) for c in cells)
