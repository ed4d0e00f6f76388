"""miniImageNet (Ravi and Larochelle 2017), in the three shapes that people have it in.

Its images are under ImageNet's terms, so it is never downloaded.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from kshotbench.datasets.bank import SPLITS, Bank, Split
from kshotbench.datasets.custom import csv_files, layouts, tables
from kshotbench.datasets.custom.listing import Item
from kshotbench.datasets.io import safe_pickle
from kshotbench.datasets.io.cache import Classes, cached
from kshotbench.datasets.io.decoding import decode_classes
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.io.sources import Tree, by_content, find, stamp
from kshotbench.datasets.options import Options
from kshotbench.errors import DataUnavailable, InputError

log = logging.getLogger("kshotbench")

SIZE, IMAGES = 84, 600
CLASSES = {"train": 64, "val": 16, "test": 20}
FOLDERS = ("mini-imagenet", "mini_imagenet", "miniimagenet", "miniImageNet")
PICKLES: dict[Split, str] = {
    "train": "mini-imagenet-cache-train.pkl",
    "val": "mini-imagenet-cache-validation.pkl",
    "test": "mini-imagenet-cache-test.pkl",
}
Reader = Callable[[Path, Split], Classes]


def load() -> Bank:
    root, sources, read = _locate()
    stamps = [stamp(root / name) for name in sources]
    pixels = cached("miniImageNet", stamps, lambda: _decode(root, read))
    by_name = {f"{split}/": split for split in SPLITS}
    splits = tuple(by_name[name[: name.index("/") + 1]] for name in pixels.classes)
    name = "mini-imagenet"
    if Counter(splits) != CLASSES or set(pixels.counts) != {IMAGES}:
        name += ":partial"  # Published figures are for the whole of it.
        log.warning("%s is not all of miniImageNet, so results name it %s.", root, name)
    return Bank(name, pixels, splits, photos=True)


def _locate() -> tuple[Path, list[str], Reader]:
    shapes: list[tuple[list[str], Reader]] = [
        (list(PICKLES.values()), _from_pickle),
        (["images", *(f"{split}.csv" for split in SPLITS)], _from_csv),
        (list(SPLITS), _from_folders),
    ]
    for root in filter(None, (find(name, inside=()) for name in (*FOLDERS, "."))):
        for names, read in shapes:
            if all((root / name).exists() for name in names):
                return root, names, read
    raise DataUnavailable(
        "miniImageNet's images were not found, and their terms keep us from downloading them. "
        f"Get the three files {PICKLES['train'].replace('train', '*')} from "
        "https://zenodo.org/record/7978538, and put them in $KSHOTBENCH_DATA/mini-imagenet; "
        "images/ beside train.csv, val.csv and test.csv, or train/, val/ and test/, also work. "
        "Or use --dataset cifar-fs."
    )


def _decode(root: Path, read: Reader) -> Classes:
    homes: dict[str, Split] = {}
    classes = {}
    for split in SPLITS:
        own = read(root, split)
        if not own:
            raise InputError(f"The {split} split in {root} has no images. Use a whole copy.")
        for name, images in own.items():
            if homes.setdefault(name, split) != split:
                raise InputError(
                    f"The class {name} in {root} is in both {homes[name]} and {split}. "
                    "Use a copy that is split by class."
                )
            classes[f"{split}/{name}"] = by_content(images)
    return classes


def _photos(folder: Path, items: Iterable[Item]) -> Classes:
    files = defaultdict(list)
    for item in dict.fromkeys(items):
        files[item.label].append(item.name)
    return decode_classes(Tree(folder), files, Preparation(SIZE, SIZE, 3))


def _from_csv(root: Path, split: Split) -> Classes:
    table = csv_files.read(Tree(root), f"{split}.csv")
    with ExitStack() as stack:
        listing = tables.read([table], Tree(root / "images"), Options(), stack)
    return _photos(root / "images", listing.items)


def _from_folders(root: Path, split: Split) -> Classes:
    return _photos(root / split, layouts.from_folders(Tree(root / split).pictures, root / split))


def _from_pickle(root: Path, split: Split) -> Classes:
    path = root / PICKLES[split]
    content = safe_pickle.load(path)
    try:
        images = content["image_data"]
        if images.dtype == np.uint8 and images.shape[1:] == (SIZE, SIZE, 3):
            members = content["class_dict"].items()
            return {str(name): images[rows].transpose(0, 3, 1, 2) for name, rows in members}
    except (AttributeError, LookupError, TypeError):
        pass
    raise InputError(
        f"{path} does not hold image_data (bytes, {SIZE}x{SIZE}x3) and class_dict. "
        "Replace it with a good copy."
    )
