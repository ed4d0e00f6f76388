"""A table, whatever file it came from, and which of its columns play which role."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from kshotbench.datasets.bank import Split
from kshotbench.datasets.custom.names import some, split_word, words
from kshotbench.errors import InputError

Titles = tuple[set[str], ...]
"""The usual titles of a role, in lower case and run together, from the surest to the least sure."""

FILE: Titles = (
    {"file", "filename", "filepath", "path", "image", "imagepath"},
    {"imageid", "imagename", "imagefile", "img", "imgid", "imgname", "imgpath", "fileid", "fname"},
)
IDENTIFIER: Titles = ({"id", "idcode"}, {"name"})
ARRAY: Titles = (
    {"image", "images", "img", "imgs", "input", "inputs", "x", "data", "pixelvalues"}
    | {"embedding", "embeddings", "emb", "feature", "features", "vector", "vectors"},
)
LABEL: Titles = (
    {"label", "class", "classname", "category"},
    {"labels", "labelname", "target", "targets", "finelabel", "species", "breed", "intent"},
    {"classid", "labelid", "categoryid", "diagnosis"},
    {"y"},
)
SPLIT: Titles = ({"split", "set", "subset"}, {"partition"})
SAMPLED = 200
"""How many rows are looked at to tell what a column holds."""

Row = tuple[str, Sequence[Any]]
"""A row's place, such as "line 7", and its cells: text, numbers, arrays, or image files."""


class ImageFile(NamedTuple):
    """An image file that is stored in a cell. Its name may be empty."""

    name: str
    content: bytes


@dataclass(eq=False)
class Table:
    where: str
    titles: list[str]
    rows: Callable[[], Iterator[Row]]
    split: Split | None = None
    """The split that its file's name gives to all its rows."""
    folder: str = ""
    """Where in its tree the paths in it start from."""

    @cached_property
    def samples(self) -> list[list[Any]]:
        """The first cells of each column, less the empty ones."""
        rows = [cells for _, cells in islice(self.rows(), SAMPLED)]
        if not rows:
            raise InputError(f"{self.where} has no rows under its header. List the examples in it.")
        return [
            [cell for cell in column if not is_empty(cell)] for column in zip(*rows, strict=True)
        ]

    def label_column(self, named: str | None) -> int | None:
        return find(self.titles, "label", named, LABEL, self.where)

    def split_column(self, named: str | None, taken: set[int | None]) -> int | None:
        """By its title, or else because it holds nothing but the names of splits."""
        column = find(self.titles, "split", named, SPLIT, self.where, taken)
        if column is not None:
            return column
        for column, cells in enumerate(self.samples):
            splits = (isinstance(cell, str) and split_word(cell, exactly=True) for cell in cells)
            if cells and column not in taken and all(splits):
                return column
        return None


def is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell)


def title_key(title: str) -> str:
    """The same for `File Name`, `file_name` and `FileName`."""
    return "".join(words(title))


def is_among(title: str, usual: Titles) -> bool:
    return any(title_key(title) in titles for titles in usual)


def find(
    titles: Sequence[str],
    role: str,
    named: str | None,
    usual: Titles,
    where: str,
    taken: set[int | None] | None = None,
) -> int | None:
    """The column that the user `named` for a role, or else the one with a usual title."""
    keys = {column: title_key(title) for column, title in enumerate(titles)}
    if named:
        choices = [[column for column in keys if titles[column] == named]]
        choices += [[column for column in keys if keys[column] == title_key(named)]]
    else:
        free = sorted(keys.keys() - (taken or set()))
        choices = [[column for column in free if keys[column] in own] for own in usual]
    found = next(filter(None, choices), [])
    if len(found) > 1:
        raise ambiguous([titles[column] for column in found], role, where)
    if named and not found:
        raise InputError(
            f"{where} has no column {named!r}. Set {role}_column to one of: {some(titles, 12)}."
        )
    return found[0] if found else None


def ambiguous(titles: Sequence[str], role: str, where: str) -> InputError:
    return InputError(
        f"{where}: {' and '.join(titles[:4])} could each be the {role}. "
        f"Name one, as in --set {role}_column={titles[0]}."
    )


def unclear(titles: Sequence[str], where: str) -> InputError:
    return InputError(
        f"{where} has the columns {some(titles, 12)}. Say which hold the images or vectors and "
        "the classes: --set input_column=TITLE --set label_column=TITLE."
    )


def label_text(value: Any, where: str) -> str:
    """A class's name, from text, a whole number, or an array or tensor of one of those."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, bytes):
        value = value.decode("utf-8", "backslashreplace")
    if is_empty(value):
        raise InputError(f"{where} lacks a label. Fill it in, or remove the row.")
    if isinstance(value, list | dict) or (isinstance(value, float) and not value.is_integer()):
        raise InputError(
            f"{where} has the label {str(value)[:40]}, which names no class. "
            "Give each example one label, as text or a whole number."
        )
    return str(int(value) if isinstance(value, float) else value)
