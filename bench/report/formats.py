"""Tables as text for a terminal, Markdown and CSV. In each, a user's text stays text."""

import re
import shutil
from collections.abc import Iterable
from io import StringIO

import pandas as pd
import rich.box
import rich.table
from rich.console import Console

from kshotbench.bench.report.layout import Table


def terminal(tables: Iterable[Table]) -> str:
    text, width = StringIO(), shutil.get_terminal_size().columns
    console = Console(
        file=text, width=width, markup=False, emoji=False, color_system=None, force_jupyter=False
    )
    for table in tables:
        grid = rich.table.Table(
            box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for index, name in enumerate(table.header):
            if index < table.names:
                grid.add_column(
                    name,
                    overflow="fold",
                    no_wrap=0 < index < min(table.names, len(table.header) - 1)
                    and name != "encoder",
                )
            else:
                grid.add_column(name.replace(" ", "\n"), justify="right", no_wrap=True)
        for row in table.rows:
            grid.add_row(*row)
        for piece in (table.title, "", grid, "", *table.notes, ""):
            console.print(
                piece, overflow="ignore" if str(piece).startswith("Traceback") else None, crop=False
            )
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def markdown(tables: Iterable[Table]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(_escape, cells))} |"

    blocks = []
    for table in tables:
        rule = "|" + "---|" * table.names + "--:|" * (len(table.header) - table.names)
        grid = "\n".join([line(table.header), rule, *map(line, table.rows)])
        blocks += [f"### {_escape(table.title)}", grid, *map(_escape, table.notes)]
    return "\n\n".join(blocks) + "\n"


def _escape(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def csv(frame: pd.DataFrame) -> str:
    """A text that a spreadsheet would run as a formula gets an apostrophe in front."""
    safe = frame.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    return safe.round(3).to_csv(index=False, lineterminator="\n")
