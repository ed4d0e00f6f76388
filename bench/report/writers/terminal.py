"""Tables for a terminal, fitted to its width. Long names fold, and numbers never do."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from kshotbench.bench.report.tables.layout import Row, Table, is_bold, text

GAP, NARROWEST = "  ", 15


def render(tables: Iterable[Table], styled: bool = False) -> str:
    """Plain padding, since a report can have tens of thousands of rows."""
    width, lines = shutil.get_terminal_size().columns, []
    for table in tables:
        lines += [*_wrap(table.title, width), ""]
        for own, widths in _fitted(table, width):
            lines += [*_grid(own, widths, styled), ""]
        lines += [*(line for note in table.notes for line in _wrap(note, width)), ""]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _wrap(words: str, width: int) -> list[str]:
    if words.startswith("Traceback"):
        return [text(words)]
    return textwrap.wrap(text(words), width, break_long_words=False, break_on_hyphens=False)


def _widths(table: Table) -> list[int]:
    """A number column's heading may take two lines."""
    heads = [
        max(map(cell_len, [name] if index < table.names else name.rsplit(" ", 1)))
        for index, name in enumerate(table.header)
    ]
    columns = zip(heads, *(map(cell_len, map(text, row)) for row in table.rows), strict=True)
    return [max(column) for column in columns]


def _fitted(table: Table, width: int) -> Iterator[tuple[Table, list[int]]]:
    """What is too wide loses its spare columns, then folds its names, and then is cut in two."""
    widths, count = _widths(table), len(table.header)
    excess = sum(widths) + len(GAP) * (count - 1) - width
    if excess > 0 and table.spare:
        yield from _fitted(table.columns([i for i in range(count) if i not in table.spare]), width)
        return
    while excess > 0 and (most := max(widths[: table.names])) > NARROWEST:
        widths[widths.index(most)] -= 1
        excess -= 1
    if excess <= 0 or count - table.names < 3:
        yield table, widths
        return
    middle = (table.names + count + 1) // 2
    for numbers in (range(table.names, middle), range(middle, count)):
        yield from _fitted(table.columns([*range(table.names), *numbers]), width)


def _grid(table: Table, widths: list[int], styled: bool) -> Iterator[str]:
    def lines(row: Row, heading: bool = False) -> Iterator[str]:
        folded = [_fold(text(cell), own) for cell, own in zip(row, widths, strict=True)]
        if heading:
            folded = [[""] * (max(map(len, folded)) - len(own)) + own for own in folded]
        for pieces in zip_longest(*folded, fillvalue=""):
            cells = []
            for index, piece in enumerate(pieces):
                space = " " * (widths[index] - cell_len(piece))
                piece = f"\x1b[1m{piece}\x1b[0m" if styled and is_bold(row[index]) else piece
                cells.append(piece + space if index < table.names else space + piece)
            yield GAP.join(cells)

    yield from lines(table.header, heading=True)
    yield "─" * (sum(widths) + len(GAP) * (len(widths) - 1))
    for row in table.rows:
        yield from lines(row)


def _fold(words: str, width: int) -> list[str]:
    if cell_len(words) <= width:
        return [words]
    pieces = [""]
    for word in re.findall(r".+?(?:[ :/]|$)", words):
        if pieces[-1] and cell_len((pieces[-1] + word).rstrip()) > width:
            pieces.append("")
        pieces[-1] += word
    return [line for piece in pieces for line in chop_cells(piece.rstrip(), width)]
