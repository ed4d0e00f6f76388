"""From tables to examples: which columns hold the inputs, and what each row says."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from kshotbench.datasets.bank import Split
from kshotbench.datasets.custom import columns, vectors
from kshotbench.datasets.custom.columns import ImageFile, Table
from kshotbench.datasets.custom.image_finder import ImageFinder
from kshotbench.datasets.custom.listing import Item, Listing
from kshotbench.datasets.custom.names import some, splits_of, text, usual_spellings
from kshotbench.datasets.io.archives import repacked
from kshotbench.datasets.io.pictures import SUFFIXES
from kshotbench.datasets.io.sources import Tree
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

WIDE = 16
"""This many numbers in a row are a vector. Fewer, beside a file's name, are notes on the image."""


class Inputs(NamedTuple):
    """Where a table keeps its inputs."""

    kind: Literal["paths", "image files", "arrays", "numbers"]
    columns: list[int]


class Roles(NamedTuple):
    inputs: Inputs
    label: int | None
    split: int | None
    group: int | None
    name: int | None


def read(
    tables: Sequence[Table], tree: Tree, options: Options, stack: ExitStack, labelled: bool = True
) -> Listing:
    """The examples of tables that make one dataset. `stack` keeps any temporary copy alive."""
    finders = {table.folder: ImageFinder(tree, table.folder) for table in tables}
    roles = [_roles(table, finders[table.folder], options, labelled) for table in tables]
    kinds = {own.inputs.kind for own in roles}
    features = _feature_titles(tables[0], roles[0])
    for table, own in zip(tables, roles, strict=True):
        if len(kinds) > 1 or sorted(titles := _feature_titles(table, own)) != sorted(features):
            raise InputError(f"{table.where} and {tables[0].where} need the same columns.")
        if titles != features:
            own.inputs.columns[:] = [table.titles.index(title) for title in features]
    examples = chain.from_iterable(
        _examples(table, own, finders[table.folder], labelled)
        for table, own in zip(tables, roles, strict=True)
    )
    listing = Listing([], features=features, from_table=True)
    if kinds == {"image files"}:
        files = _stored_files(examples, listing.items)
        listing.tree = stack.enter_context(repacked(files, Path(tables[0].where)))
    else:
        items, inputs = zip(*examples, strict=True)
        listing.items = list(items)
        if kinds != {"paths"}:
            listing.inputs = inputs
        else:
            listing.tree = tree
            listing.files = (
                [] if tree.archive else [str(tree.path.absolute() / file) for file in inputs]
            )
    if labelled:
        _refuse_measurements([item.label for item in listing.items], tables[0].where)
        listing.items = _without_slips(listing.items)
    return listing


def _roles(table: Table, finder: ImageFinder, options: Options, labelled: bool) -> Roles:
    titles, where = table.titles, table.where
    group = columns.find(titles, "group", options.group_column, (), where)
    label = table.label_column(options.label_column)
    split = table.split_column(options.split_column, {label, group})
    taken = {label, split, group}
    if options.input_column:
        inputs, name = _named_inputs(table, options.input_column, taken), None
    else:
        name = _name_column(table, {label, split})
        inputs = _usual_inputs(table, finder, name, taken)
    unused = [column for column in range(len(titles)) if column not in {*taken, *inputs.columns}]
    if label is None and labelled:
        if (
            len(unused) != 1
            or inputs.kind == "numbers"
            or not titles[unused[0]]
            or unused == [name]
        ):
            raise columns.unclear(titles, where)
        label = unused.pop()
        log.warning("The classes are taken from the column %s of %s.", titles[label], where)
    passed_over = [titles[c] for c in unused if titles[c] and table.samples[c]]
    if inputs.kind == "numbers" and passed_over and not options.input_column:
        log.warning("The vectors in %s are its numbers, apart from %s.", where, some(passed_over))
    return Roles(inputs, label, split, group, name)


def _named_inputs(table: Table, named: str, taken: set[int | None]) -> Inputs:
    """One title, or several with commas between them, in which * stands for any text."""
    patterns = [named] if named in table.titles else named.split(",")
    chosen: list[int] = []
    for pattern in patterns:
        matches = [c for c, title in enumerate(table.titles) if fnmatchcase(title, pattern)]
        if "*" not in pattern or not matches:
            matches = [columns.find(table.titles, "input", pattern, (), table.where) or 0]
        chosen += [column for column in matches if column not in taken]
    if not chosen:
        raise columns.unclear(table.titles, table.where)
    cells = table.samples[chosen[0]]
    if len(chosen) > 1:
        return Inputs("numbers", chosen)
    if cells and isinstance(cells[0], ImageFile):
        return Inputs("image files", chosen)
    return Inputs("arrays" if vectors.array_size(cells) else "paths", chosen)


def _name_column(table: Table, taken: set[int | None]) -> int | None:
    """The column that names each row's file, or that at least identifies the row."""
    column = columns.find(table.titles, "input", None, columns.FILE, table.where, taken)
    if column is None:
        column = _only(table, _has_image_suffix, taken)
    if column is None:
        column = columns.find(table.titles, "input", None, columns.IDENTIFIER, table.where, taken)
    cells = [] if column is None else table.samples[column]
    return column if all(isinstance(cell, str | int) for cell in cells) else None


def _usual_inputs(
    table: Table, finder: ImageFinder, name: int | None, taken: set[int | None]
) -> Inputs:
    stored = _only(table, lambda cells: isinstance(cells[0], ImageFile), taken)
    if stored is not None:
        return Inputs("image files", [stored])
    array = _only(table, lambda cells: vectors.array_size(cells) >= WIDE, taken)
    if array is not None:
        return Inputs("arrays", [array])
    numbers = vectors.feature_columns(table, {*taken, name})
    array = _only(table, lambda cells: vectors.array_size(cells) > 0, taken)
    if name is not None:
        cells = table.samples[name]
        is_file = columns.is_among(table.titles[name], columns.FILE) or _has_image_suffix(cells)
        if len(numbers) < WIDE and (is_file or (len(numbers) < 2 and array is None)):
            return Inputs("paths", [name])
        if is_file or len(numbers) < WIDE:
            found = sum(bool(finder.candidates(str(cell))) for cell in cells)
            if 2 * found > len(cells):
                return Inputs("paths", [name])
    if array is not None:
        return Inputs("arrays", [array])
    if len(numbers) < 2:
        raise columns.unclear(table.titles, table.where)
    return Inputs("numbers", numbers)


def _only(table: Table, holds: Callable[[list[Any]], bool], taken: set[int | None]) -> int | None:
    """The one column whose first cells pass a test, or the one among several with a usual title."""
    found = [
        c for c, cells in enumerate(table.samples) if c not in taken and cells and holds(cells)
    ]
    usual = [column for column in found if columns.is_among(table.titles[column], columns.ARRAY)]
    if len(usual or found) > 1:
        raise columns.ambiguous([table.titles[column] for column in found], "input", table.where)
    return next(iter(usual or found), None)


def _has_image_suffix(cells: list[Any]) -> bool:
    return any(isinstance(cell, str) and cell.lower().endswith(SUFFIXES) for cell in cells[:1])


def _feature_titles(table: Table, roles: Roles) -> list[str]:
    return [table.titles[c] for c in roles.inputs.columns] if roles.inputs.kind == "numbers" else []


def _examples(
    table: Table, roles: Roles, finder: ImageFinder, labelled: bool
) -> Iterator[tuple[Item, Any]]:
    """Each row's item, and its input: a file in the tree, an `ImageFile`, or an array."""
    kind, (first, *_) = roles.inputs
    read_numbers = vectors.RowReader(table, roles.inputs.columns) if kind == "numbers" else None
    splits = _split_names(table, roles.split) if labelled else {}
    for place, cells in table.rows():
        where, source = f"{table.where}, {place},", cells[first]
        label = _label(cells[roles.label], where) if labelled and roles.label is not None else ""
        split = table.split if roles.split is None else splits.get(str(cells[roles.split]))
        name = f"{table.where}, {place}"
        if read_numbers:
            source = read_numbers(cells, where)
        elif columns.is_empty(source):
            raise InputError(f"{where} lacks a file or a vector. Fill it in, or remove the row.")
        elif kind == "arrays":
            source = vectors.from_cell(source, where)
        elif kind == "paths":
            name = source = finder.find(str(source), label, split, where)
        elif not isinstance(source, ImageFile):
            raise InputError(f"{where} has only the path of its image. Store the image in it.")
        if isinstance(source, np.ndarray):
            if source.ndim == 1 and not np.isfinite(source).all():
                raise InputError(f"{where} holds NaN or infinity. Mend it or remove the row.")
            if roles.name is not None and not columns.is_empty(cells[roles.name]):
                name = str(cells[roles.name])
        group = None if roles.group is None else cells[roles.group]
        yield Item(name, label, split, group="" if group is None else str(group)), source


def _label(cell: Any, where: str) -> str:
    label = text(columns.label_text(cell, where))
    if "\n" in label:
        raise InputError(f"{where} has a label of several lines. Is a quote left open?")
    return label


def _split_names(table: Table, column: int | None) -> dict[str, Split]:
    """All are read first, since `eval` is the test split only if there is no other."""
    if column is None:
        return {}
    places: dict[str, str] = {}
    for place, cells in table.rows():
        places.setdefault(str(cells[column]), place)
    splits = splits_of(places)
    for value in (value for value in places if value not in splits):
        raise InputError(
            f"{table.where}, {places[value]}, has the split {value!r}. Write train, val or test."
        )
    return splits


def _stored_files(
    examples: Iterator[tuple[Item, ImageFile]], items: list[Item]
) -> Iterator[tuple[str, bytes]]:
    """The files for a temporary tree. Their items are added to `items` on the way."""
    for number, (item, file) in enumerate(examples):
        items.append(item._replace(name=f"row {number}/{Path(file.name).name or 'image'}"))
        yield items[-1].name, file.content


def _without_slips(items: list[Item]) -> list[Item]:
    usual = usual_spellings(item.label for item in items)
    if not usual:
        return items
    changes = (f"{old} is {new}" for old, new in usual.items())
    log.warning("Some labels are typed in several ways: %s.", some(changes, 3))
    return [item._replace(label=usual.get(item.label, item.label)) for item in items]


def _refuse_measurements(labels: list[str], where: str) -> None:
    """Labels in a CSV are text, so 1.5 may be a class. Decimals that seldom repeat are not."""
    decimals = {label for label in set(labels) if re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", label)}
    if len(decimals) > max(len(labels) / 2, 5):
        raise InputError(
            f"The labels in {where} are measurements, such as {min(decimals)}, and name no "
            "classes. Name another column with --set label_column=TITLE."
        )
