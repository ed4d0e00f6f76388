"""miniImageNet (Ravi and Larochelle 2017), in the three shapes that people have it in.

Its images are under ImageNet's terms, so it is never downloaded.
"""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kshotbench.datasets import safe_pickle
from kshotbench.datasets.bank import SPLITS, Bank, Bytes, Split
from kshotbench.datasets.cache import Classes, cached
from kshotbench.datasets.sources import Tree, by_content, find, stamp
from kshotbench.errors import DataUnavailable, InputError

SIZE = 84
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
    return Bank("mini-imagenet", pixels, splits, photos=True)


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


def _photos(folder: Path, labelled: Iterator[tuple[str, str]]) -> Classes:
    files = defaultdict(list)
    for name, label in labelled:
        files[label].append(name)
    tree = Tree(folder, None)

    def decode(names: list[str]) -> Bytes:
        return tree.photos(names, SIZE)

    with ThreadPoolExecutor() as threads:
        return dict(zip(files, threads.map(decode, files.values()), strict=True))


def _from_csv(root: Path, split: Split) -> Classes:
    path = root / f"{split}.csv"
    lines = path.read_text("utf-8-sig", errors="replace").replace(";", ",").splitlines()
    rows = [own for row in csv.reader(lines) if (own := [x.strip() for x in row if x.strip()])]
    if not rows or [name.lower() for name in rows[0]] != ["filename", "label"]:
        raise InputError(f"{path} does not start with filename,label. Use the authors' split file.")
    if odd := next((row for row in rows if len(row) != 2), None):
        raise InputError(f"{path} has a row that is not a file and a label: {odd}. Mend it.")
    return _photos(root / "images", iter(dict.fromkeys((name, label) for name, label in rows[1:])))


def _from_folders(root: Path, split: Split) -> Classes:
    names = Tree(root / split, None).names
    pictures = (n for n in names if "/" in n and n.lower().endswith((".jpg", ".jpeg", ".png")))
    return _photos(root / split, ((name, name.partition("/")[0]) for name in pictures))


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
