"""A user's own images: a folder, a zip or a CSV."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from kshotbench.datasets.bank import Bank, Bytes, Split
from kshotbench.datasets.custom import layouts, splitting
from kshotbench.datasets.custom.layouts import Item
from kshotbench.datasets.io.cache import Classes, cached
from kshotbench.datasets.io.decoding import check_size, decode, survey
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.io.sources import Tree, by_content, fingerprint
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

NAMED = 5
"""How many of the files that were left out are named."""


def listed(path: Path) -> tuple[Tree, list[Item]]:
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return Tree(path.parent), layouts.from_table(path)
    if path.is_file() and path.suffix.lower() != ".zip":
        raise InputError(f"{path} is not a dataset. Give a folder, a zip or a CSV.")
    tree = Tree(path)
    return tree, layouts.from_folders(tree.names, path)


def load(
    path: Path, options: Options, like: Preparation | None = None, for_testing: bool = False
) -> Bank:
    """With `like`, the images are prepared as another dataset's, to test a model of that one."""
    tree, items = listed(path)
    with tree:
        check_size(len(items), options.image_size or 1, options.channels or 1)
        shape = asdict(like) if like else (options.image_size, options.channels)
        source = (items, tree.stamp([item.file for item in items]), shape, options.keep_duplicates)
        pixels = cached(str(path), source, lambda: _decode(tree, items, options, like))
    given: dict[str, set[Split]] = {name: set() for name in pixels.classes}
    groups = dict.fromkeys(pixels.classes, "")
    for item in (item for item in items if item.label in given):
        given[item.label].update(filter(None, [item.split]))
        groups[item.label] = item.group
    splits = _for_testing(given) if for_testing else splitting.settle(given, groups)
    return Bank(
        Path(os.path.abspath(path)).name if path.is_dir() else path.stem,  # noqa: PTH100
        pixels,
        tuple(splits[name] for name in pixels.classes),
        turned=("train",) if options.quarter_turns else (),
        photos=options.mirror,
    )


def _for_testing(given: dict[str, set[Split]]) -> dict[str, Split]:
    """The classes of its test split if it has one, and else all of them."""
    tested = {name for name, splits in given.items() if "test" in splits} or given.keys()
    return {name: "test" if name in tested else "train" for name in given}


def _decode(tree: Tree, items: list[Item], options: Options, like: Preparation | None) -> Classes:
    files = [item.file for item in items]
    side, channels = survey(tree, files)
    side = options.image_size or side
    how = like or Preparation(side, side, options.channels)
    check_size(len(files), max(how.height, how.width), how.channels or channels)
    images = decode(tree, files, how)
    shape = (max(len(image) for image in images), how.height, how.width)
    kept = range(len(items)) if options.keep_duplicates else _without_duplicates(items, images)
    classes = defaultdict(list)
    for index in kept:
        classes[items[index].label].append(np.broadcast_to(images[index], shape))
    if not classes:
        raise InputError(f"Every image in {tree.path} is under several labels. Check the labels.")
    del images
    return {label: by_content(np.stack(classes.pop(label))) for label in list(classes)}


def _without_duplicates(items: Sequence[Item], images: Sequence[Bytes]) -> list[int]:
    """One of the copies within a class is kept. An image under two labels has no right answer."""
    copies = defaultdict(list)
    for index, image in enumerate(images):
        copies[fingerprint(image)].append(index)
    kept, repeated, disputed = [], [], []
    for first, *others in copies.values():
        pairs = [f"{items[other].file} = {items[first].file}" for other in others]
        if all(items[other].label == items[first].label for other in others):
            kept.append(first)
            repeated += pairs
        else:
            disputed += pairs
    for pairs, what in (
        (repeated, "Left out %d repeats of an image within its class:%s"),
        (disputed, "Left out both sides of %d pairs of identical images with different labels:%s"),
    ):
        if pairs:
            shown = [*pairs[:NAMED], *["..."] * (len(pairs) > NAMED)]
            log.warning(what, len(pairs), "".join(f"\n  {pair}" for pair in shown))
    return kept
