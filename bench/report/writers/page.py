"""One HTML page that needs nothing else. All that is in it is escaped by the template."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from kshotbench.bench.report.board import Board
from kshotbench.bench.report.tables.layout import Table, Value
from kshotbench.bench.report.writers.formats import details


class Picture(NamedTuple):
    name: str
    """Of its files, without the suffix."""
    title: str
    task: str
    """Empty if it is about all of them."""
    files: dict[str, bytes]
    """By format."""


def template(name: str) -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    helpers = {"as_value": lambda cell: Value(cell) if isinstance(cell, str) else cell}
    return environment.get_template(name, globals=helpers)


def render(board: Board, tables: Iterable[Table], pictures: Sequence[Picture]) -> str:
    return template("page.html").render(
        tables=tables,
        tasks=list(dict.fromkeys(entry.task for entry in board.entries)),
        places={entry: index for index, entry in enumerate(board.entries)},
        cells=[{"title": f"{e.name}, {e.task}, {e.table}", **details(e)} for e in board.entries],
        pictures=[(own, b64encode(own.files["png"]).decode()) for own in pictures],
    )
