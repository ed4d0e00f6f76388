"""What a user hands to a trained model: a support set, and the inputs to label."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from kshotbench.datasets.custom import pairs, reading
from kshotbench.datasets.custom.examples import Examples
from kshotbench.datasets.custom.listing import Item, Listing
from kshotbench.datasets.custom.names import some
from kshotbench.datasets.io.archives import is_archive, open_tree
from kshotbench.datasets.io.sources import Tree, suffix_of
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

NAMED = 20
"""How many files of one kind are named when they are passed over."""


def support(given: object, stack: ExitStack) -> Listing:
    return labelled(given, Options(), stack, "support ")


def labelled(given: object, options: Options, stack: ExitStack, role: str = "") -> Listing:
    """From the path of a dataset, from (input, label) pairs, or from a mapping of splits to such.

    `role` is a word for messages.
    """
    if not isinstance(given, str | Path):
        return _from_pairs(given, options, role)
    path = Path(given).expanduser()
    if not path.exists():
        raise InputError(f"There is no {role}folder {path}. Check the path.")
    listing = stack.enter_context(reading.listed(path, options))
    if (tree := listing.tree) and tree.shown_as == path and not listing.from_table:
        _name_passed_over(tree, tree.pictures)
        _name_empty_classes(tree, listing.items)
    return listing


def _from_pairs(given: Any, options: Options, role: str) -> Listing:
    if options.group_pattern or options.split_column:
        raise InputError("group_pattern and split_column are for files and tables. Unset them.")
    rows = [
        (item._replace(split=split), value)
        for key, split in pairs.splits_in(given).items()
        for item, value in pairs.examples_of(
            given[key] if split else given, options, f"{role}{key + ' ' if split else ''}row"
        )
    ]
    return Listing([item for item, _ in rows], inputs=[value for _, value in rows])


def _name_empty_classes(tree: Tree, items: Sequence[Item]) -> None:
    """A folder beside those of the classes was probably meant to be one."""
    if tree.archive:
        return
    used = {(tree.path / item.name).parent for item in items}
    beside = {path for parent in {own.parent for own in used} for path in parent.glob("[!._]*")}
    empty = [path for path in beside - used if path.is_dir() and not any(path.glob("[!.]*"))]
    if empty:
        log.warning("Left out empty folders: %s.", some(sorted(map(str, empty))))


def queries(given: object, dimensions: int, stack: ExitStack) -> list[Examples]:
    """All the inputs, in their order. `dimensions` is 3 for images, and 1 for vectors."""
    listings: list[Listing] = []
    count = 0
    for are_paths, run in groupby(_one_by_one(given, dimensions), _is_path):
        values = list(run)
        if are_paths:
            paths = [Path(value).expanduser() for value in values]
            listings += _from_paths(paths, dimensions, stack)
        else:
            items = [Item(f"input {count + place}", "") for place in range(len(values))]
            listings.append(Listing(items, inputs=values))
        count += len(values)
    if not listings:
        raise InputError("There is nothing to label. Give at least one input.")
    return list(map(Examples, listings))


def _is_path(value: object) -> bool:
    return isinstance(value, str | Path)


def _one_by_one(given: Any, dimensions: int) -> Iterator[Any]:
    """Lists and batches, taken apart. An array of three dimensions may be one image or several."""
    if hasattr(given, "to_numpy"):
        given = given.to_numpy()
    if isinstance(given, Sequence) and len(given) and isinstance(given[0], Number):
        given = np.array(given)
    shape = getattr(given, "shape", None)
    if shape is None or (isinstance(given, np.ndarray) and given.dtype.kind in "OU"):
        several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    elif dimensions == 3 and len(shape) == 3:
        several = shape[0] not in (1, 3) and shape[2] not in (1, 3, 4)
    else:
        several = len(shape) > dimensions
    if several:
        for own in given:
            yield from _one_by_one(own, dimensions)
    else:
        yield given


def _from_paths(paths: Sequence[Path], dimensions: int, stack: ExitStack) -> Iterator[Listing]:
    def is_one_image(path: Path) -> bool:
        return not (path.is_dir() or is_archive(path) or reading.is_table(path))

    for are_images, run in groupby(paths, is_one_image):
        if are_images:
            yield Listing([Item(str(path), "") for path in run], Tree(Path()))
            continue
        for path in run:
            if reading.is_table(path):
                yield stack.enter_context(reading.listed(path, labelled=False))
            else:
                yield from _from_tree(stack.enter_context(open_tree(path)), dimensions, stack)


def _from_tree(tree: Tree, dimensions: int, stack: ExitStack) -> Iterator[Listing]:
    """Every image in a folder or an archive, or for a model of vectors every table in a folder."""
    tables = [name for name in tree.names if suffix_of(name) in reading.TABLES and not tree.archive]
    files = tree.pictures if dimensions == 3 else tables
    _name_passed_over(tree, files)
    if not files:
        kind = "images" if dimensions == 3 else "vectors"
        raise InputError(f"{tree.shown_as} holds no {kind}. Check the path.")
    if dimensions == 3:
        yield Listing([Item(name, "") for name in files], tree)
    else:
        yield from _from_paths([tree.path / name for name in files], dimensions, stack)


def _name_passed_over(tree: Tree, used: Iterable[str]) -> None:
    kinds = defaultdict(list)
    for name in sorted(set(tree.names).difference(used)):
        kinds[suffix_of(name)].append(tree.describe(name))
    for files in kinds.values():
        log.warning("Passed over what this model cannot read: %s.", some(files, NAMED))
