"""CIFAR-FS (Bertinetto et al. 2019): Krizhevsky's CIFAR-100, split 64 / 16 / 20 by class."""

import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from kshotbench.datasets.bank import Bank, Split
from kshotbench.datasets.io.cache import Classes, cached
from kshotbench.datasets.io.decoding import decode_classes
from kshotbench.datasets.io.download import download
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.io.sources import Tree, by_content, find, stamp
from kshotbench.errors import InputError

URL, ARCHIVE = "https://www.cs.toronto.edu/~kriz", "cifar-100-binary.tar.gz"
MD5 = "03b5dce01913d631647c71ecec9e9cb8"
PARTS = ("fine_label_names.txt", "train.bin", "test.bin")
CLASSES, IMAGES, SIZE = 100, 600, 32

VALIDATION = {
    *("beaver", "beetle", "butterfly", "camel", "cattle", "crab", "crocodile", "flatfish", "lamp"),
    *("maple_tree", "motorcycle", "otter", "sea", "shark", "television", "tractor"),
}
TEST = {
    *("baby", "bed", "bicycle", "chimpanzee", "fox", "leopard", "man", "pickup_truck", "plain"),
    *("poppy", "rocket", "rose", "snail", "sweet_pepper", "table", "telephone", "wardrobe"),
    *("whale", "woman", "worm"),
}


def load() -> Bank:
    names = (ARCHIVE, "cifar-100-binary", "CIFAR-100-dataset", "cifar-100")
    source = find(*names, inside=("cifar-fs", "cifar-100")) or download(URL, ARCHIVE, MD5)
    pixels = cached("CIFAR-100", stamp(source), lambda: _decode(source))
    return Bank("cifar-fs", pixels, tuple(map(_split, pixels.classes)), photos=True)


def _split(name: str) -> Split:
    return "test" if name in TEST else "val" if name in VALIDATION else "train"


def _decode(source: Path) -> Classes:
    binary = source.is_file() or (source / "train.bin").exists()
    classes = _from_binary(source) if binary else _from_pictures(source)
    sizes = [len(images) for images in classes.values()]
    if sizes != [IMAGES] * CLASSES or not classes.keys() >= TEST | VALIDATION:
        raise InputError(
            f"{source} has {sum(sizes)} images in {len(sizes)} classes, and is not CIFAR-100, "
            f"which has {IMAGES} in each of {CLASSES}. Replace it with a whole copy."
        )
    return {name: by_content(images) for name, images in classes.items()}


def _from_binary(source: Path) -> Classes:
    """A record is the coarse label, the fine label, then the red, green and blue planes."""
    try:
        if source.is_dir():
            parts = {name: (source / name).read_bytes() for name in PARTS}
        else:
            with tarfile.open(source) as archive:
                files = ((Path(item.name).name, archive.extractfile(item)) for item in archive)
                parts = {name: file.read() for name, file in files if file and name in PARTS}
        names, train, test = (parts[name] for name in PARTS)
        records = np.frombuffer(train + test, np.uint8).reshape(-1, 2 + 3 * SIZE * SIZE)
    except (tarfile.TarError, EOFError, FileNotFoundError, KeyError, ValueError):
        raise InputError(
            f"{source} is not the binary version of CIFAR-100; it may be a web page or a cut-off "
            "download. Delete it or replace it with a good copy."
        ) from None
    images = records[:, 2:].reshape(-1, 3, SIZE, SIZE)
    return {name: images[records[:, 1] == i] for i, name in enumerate(names.decode().split())}


def _from_pictures(source: Path) -> Classes:
    files = defaultdict(list)
    with Tree(source) as tree:
        for name in tree.names:
            if name.lower().endswith(".png") and "/" in name:
                files[name.split("/")[-2]].append(name)
        return decode_classes(tree, files, Preparation(SIZE, SIZE, 3))
