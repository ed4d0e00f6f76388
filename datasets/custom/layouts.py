"""Which file belongs to which class, in the folder layouts that people keep images in."""

import logging
from collections import Counter
from collections.abc import Sequence

from kshotbench.datasets.bank import Split
from kshotbench.datasets.custom.listing import Item
from kshotbench.datasets.custom.names import some, split_word, splits_of, text
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

IMAGE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages"}
"""Inside a class or a split, a folder of this name only holds the files."""
MASK_FOLDERS = {"masks", "mask", "labels", "annotations", "segmentations"}
"""Beside such a folder, these hold pictures that are not examples."""

Folders = dict[str, list[str]]
"""For each file, the names of the folders that it is in, outermost first."""


def from_folders(files: Sequence[str], where: object) -> list[Item]:
    """A folder for each class, perhaps inside families, splits, or a folder that wraps them all.

    Files that are in no class's folder are not among the items.
    """
    folders = _unwrapped({file: text(file.replace("\\", "/")).split("/")[:-1] for file in files})
    folders = _without_image_folders(folders)
    level, splits = _split_folders(folders, where)
    items = []
    for file, parts in folders.items():
        split = None
        if splits:
            if len(parts) <= level or parts[level] not in splits:
                continue
            split, parts = splits[parts[level]], parts[:level] + parts[level + 1 :]
        if parts:
            items.append(Item(file, "/".join(parts), split, parts[0] if len(parts) > 1 else ""))
    return items


def _unwrapped(folders: Folders) -> Folders:
    while True:
        folders = {file: parts for file, parts in folders.items() if parts}
        tops = {parts[0] for parts in folders.values()}
        if len(tops) != 1 or all(len(parts) == 1 for parts in folders.values()):
            return folders
        folders = {file: parts[1:] for file, parts in folders.items()}


def _without_image_folders(folders: Folders) -> Folders:
    """CLASS/images/FILE is CLASS/FILE, and seg_train/seg_train/CLASS is seg_train/CLASS."""
    paths = {tuple(parts) for parts in folders.values()}
    with_images = {path[:-1] for path in paths if path[1:] and path[-1].lower() in IMAGE_FOLDERS}
    children = Counter(top for top, _ in {path[:2] for path in paths if path[1:]})
    nested = {path[0] for path in paths if path[2:]}
    plain = {}
    for path in paths:
        if path[:-1] not in with_images or path[-1].lower() not in MASK_FOLDERS:
            top, *rest = path
            if rest[:1] == [top] and children[top] == 1 and nested:
                rest = rest[1:]
            plain[path] = [top, *(part for part in rest if part.lower() not in IMAGE_FOLDERS)]
    return {file: plain[tuple(parts)] for file, parts in folders.items() if tuple(parts) in plain}


def _split_folders(folders: Folders, where: object) -> tuple[int, dict[str, Split]]:
    """The depth at which the folders are splits, and the split of each, if there is such a depth.

    One such folder alone may be a class or a family, such as trains.
    """
    paths = {tuple(parts) for parts in folders.values()}
    tops, parents = {path[0] for path in paths}, {path[0] for path in paths if path[1:]}
    splits = splits_of(tops)
    if len(set(splits.values())) > 1:
        others = sorted(parents - splits.keys())
        exact = sum(bool(split_word(name, exactly=True)) for name in splits) > 1
        if not parents & splits.keys():
            if tops == splits.keys():
                return 0, splits  # No file is in a class, so a table must give the labels.
        elif not others:
            return 0, splits
        elif exact or len(others) < len(splits):
            raise InputError(
                f"{where} has {some(others, 3)} beside the splits {some(sorted(splits))}. "
                "Move it into one of them, or away."
            )
    inner = {path[1] for path in paths if path[1:]}
    splits = splits_of(inner)
    if len(set(splits.values())) > 1 and 2 * len(splits) > len(inner) and parents == tops:
        return 1, splits
    return 0, {}
