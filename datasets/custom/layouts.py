"""Which file belongs to which class, in the layouts that people keep images in."""

import csv
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from io import StringIO
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from unicodedata import normalize

from kshotbench.datasets.bank import Split
from kshotbench.datasets.io.pictures import SUFFIXES
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
COLUMNS = {
    **dict.fromkeys(("file", "filename", "filepath", "path", "image", "imagepath"), "file"),
    **dict.fromkeys(("label", "class", "classname", "category"), "label"),
    **dict.fromkeys(("split", "set", "subset"), "split"),
}
NOT_READ = (".heic", ".heif", ".avif", ".dng", ".cr2", ".nef", ".arw", ".svg", ".ppm", ".pgm")


class Item(NamedTuple):
    file: str
    label: str
    split: Split | None
    group: str
    """Classes of one group stay in one split. Empty if the class has none."""


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _text(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems do not."""
    return normalize("NFC", name)


def from_folders(names: Sequence[str], where: Path) -> list[Item]:
    """A folder for each class, perhaps inside groups, splits, or a folder that wraps them all."""
    suffixes = Counter(PurePosixPath(name.lower()).suffix for name in names)
    for suffix in filter(suffixes.get, NOT_READ):
        log.warning("Left out %d %s files. Convert them to PNG or JPEG.", suffixes[suffix], suffix)
    folders = {
        name: _text(name).replace("\\", "/").split("/")[:-1] for name in names if is_picture(name)
    }
    loose = []
    while True:
        loose += [name for name, parts in folders.items() if not parts]
        folders = {name: parts for name, parts in folders.items() if parts}
        tops = {parts[0] for parts in folders.values()}
        if len(tops) != 1 or all(len(parts) == 1 for parts in folders.values()):
            break
        folders = {name: parts[1:] for name, parts in folders.items()}
    if not folders:
        raise InputError(f"{where} has no images in folders. Give each class a folder of its own.")
    splits = _split_folders(folders.values(), where)
    items = []
    for name, parts in folders.items():
        split = splits[parts.pop(0)] if splits else None
        if parts:
            items.append(Item(name, "/".join(parts), split, parts[0] if len(parts) > 1 else ""))
        else:
            loose.append(name)
    leaves = Counter(label.rpartition("/")[2] for label in {item.label for item in items})
    if twins := sorted(leaf for leaf, count in leaves.items() if count > 1 and leaf.isalpha()):
        log.warning(
            "Folders named %s are in several groups, and count as different classes.", twins[0]
        )
    if loose:
        log.warning("Left out %d images in no class's folder, such as %s.", len(loose), loose[0])
    return items


def _split_folders(folders: Collection[list[str]], where: Path) -> dict[str, Split]:
    """The top folders, if they are splits. One alone may be a class or a group, such as trains."""
    tops = {parts[0] for parts in folders}
    splits = {top: SPLIT_WORDS[top.lower()] for top in tops if top.lower() in SPLIT_WORDS}
    if len(splits) < 2:
        return {}
    if not any(len(parts) > 1 and parts[0] in splits for parts in folders):
        if tops == splits.keys():
            raise InputError(f"The splits in {where} have no folders. Give each class its own.")
        return {}
    if others := sorted(tops - splits.keys()):
        raise InputError(
            f"{where} has {', '.join(others[:3])} beside the splits {', '.join(sorted(splits))}. "
            "Move it into one of them, or away."
        )
    return splits


def from_table(path: Path) -> list[Item]:
    """A CSV with a column of files, one of labels, and perhaps one of splits."""
    items = []
    for line, row in _rows(path):
        where, split = f"{path}, line {line},", row.get("split", "").lower()
        if not row.get("file") or not row.get("label"):
            raise InputError(f"{where} lacks a file or a label. Fill it in, or remove the row.")
        if "split" in row and split not in SPLIT_WORDS:
            raise InputError(f"{where} has the split {split!r}. Write train, val or test.")
        file = row["file"].replace("\\", "/")
        items.append(Item(file, _text(row["label"]), SPLIT_WORDS.get(split), ""))
    if not items:
        raise InputError(f"{path} has no rows under its header. List the images in it.")
    return items


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the first line that is a header, with whichever separator makes it one."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    for separator in ",;\t|":
        reader = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error:
            continue
        for start, (_, cells) in enumerate(rows[:20]):
            header = [COLUMNS.get("".join(filter(str.isalpha, cell.lower()))) for cell in cells]
            if {"file", "label"} <= set(header):
                return _under(header, cells, rows[start + 1 :], path)
    raise InputError(f"{path} has no header that names the columns file and label. Add one.")


def _under(
    header: list[str | None], titles: list[str], rows: list[tuple[int, list[str]]], path: Path
) -> Iterator[tuple[int, dict[str, str]]]:
    for role in dict.fromkeys(filter(None, header)):
        if len(twins := [t for t, own in zip(titles, header, strict=True) if own == role]) > 1:
            raise InputError(f"{path}: {' and '.join(twins)} could each be the {role}. Rename one.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}, has more cells than the header. Quote its text."
            )
        if any(cells) and cells != titles:
            padded = zip(header, cells + [""] * len(header), strict=False)
            yield line, {role: cell for role, cell in padded if role}
