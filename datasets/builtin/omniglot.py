"""Omniglot (Lake, Salakhutdinov and Tenenbaum 2015; MIT licence), with ink as 255."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from kshotbench.datasets.bank import SPLITS, Bank, Bytes, Pixels, Split
from kshotbench.datasets.episodes.keys import permutation, stream
from kshotbench.datasets.io.cache import Classes, cached
from kshotbench.datasets.io.decoding import decode_classes
from kshotbench.datasets.io.download import download
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.io.sources import Tree, find, stamp
from kshotbench.errors import InputError

URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
MD5 = {
    "images_background": "68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation": "6b91aef0f799c5bb55b94e3f2daec811",
}
CHARACTERS, DRAWINGS = 1623, 20
FOLDERS = ("omniglot", "omniglot-py", "python", "omniglot/python", "homework")
DRAWING = re.compile(r"([^/]+/character\d+)/[^/]+\.png$", re.IGNORECASE)

VALIDATION = {"Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)"}
TEST = {
    *("Kannada", "Keble", "Malayalam", "Manipuri", "Mongolian", "Old_Church_Slavonic_(Cyrillic)"),
    *("Oriya", "Sylheti", "Syriac_(Serto)", "Tengwar", "Tibetan", "ULOG"),
}
EVALUATION = TEST | {
    *("Angelic", "Atemayar_Qelisayer", "Atlantean", "Aurek-Besh", "Avesta", "Ge_ez"),
    *("Glagolitic", "Gurmukhi"),
}
TEST_CHARACTERS = {f"Gurmukhi/character{number}" for number in range(42, 46)}


def standard() -> Bank:
    """The split of Vinyals et al. 2016: 1028, 172 and 423 characters, and their quarter turns."""

    def split(character: str) -> Split:
        if _alphabet(character) in TEST or character in TEST_CHARACTERS:
            return "test"
        return "val" if _alphabet(character) in VALIDATION else "train"

    pixels = _decode(_originals(), 28)
    return Bank("omniglot", pixels, tuple(map(split, pixels.classes)), SPLITS, inverted=True)


def homework(source: Path | None = None) -> Bank:
    """CS330's 1-bit 28x28 pixels, from the students' `omniglot_resized` or from the originals."""
    source = source or find("omniglot_resized.zip", "omniglot_resized", inside=FOLDERS)
    pixels = _decode([source] if source else _originals(), 28, filtered=False)
    return Bank(
        "omniglot:homework",
        pixels,
        _shuffled_split(pixels),
        ("train",),
        inverted=True,
        filtered=False,
    )


def santoro() -> Bank:
    """The homework's split, at the 20x20 pixels of Santoro et al. 2016."""
    pixels = _decode(_originals(), 20)
    return Bank("omniglot:santoro", pixels, _shuffled_split(pixels), ("train",), inverted=True)


def lake() -> Bank:
    """The authors' own split, with every episode inside one alphabet."""
    pixels = _decode(_originals(), 28)
    alphabets = tuple(map(_alphabet, pixels.classes))
    splits: dict[str, Split] = dict.fromkeys(VALIDATION, "val")
    splits.update(dict.fromkeys(EVALUATION, "test"))
    dealt = tuple(splits.get(alphabet, "train") for alphabet in alphabets)
    return Bank("omniglot:lake", pixels, dealt, ("train",), alphabets, inverted=True)


def _shuffled_split(pixels: Pixels) -> tuple[Split, ...]:
    """1100, 100 and 423 characters, regardless of alphabet, by a fixed shuffle of sorted names."""
    places = permutation(stream("homework", start=0, count=1), len(pixels.classes))[0]
    return tuple("train" if n < 1100 else "val" if n < 1200 else "test" for n in places)


def _alphabet(character: str) -> str:
    return character.partition("/")[0]


def _originals() -> list[Path]:
    return [
        find(f"{name}.zip", name, inside=FOLDERS) or download(URL, f"{name}.zip", md5)
        for name, md5 in MD5.items()
    ]


def _decode(sources: Sequence[Path], size: int, filtered: bool = True) -> Pixels:
    def decode() -> Classes:
        classes: dict[str, Bytes] = {}
        for source in sources:
            with Tree(source) as tree:
                files = defaultdict(list)
                for name in tree.names:
                    if match := DRAWING.search(name):
                        files[match[1]].append(name)
                classes |= decode_classes(tree, files, Preparation(size, size, 1, True, filtered))
        _check_whole(classes, " and ".join(map(str, sources)))
        return classes

    return cached("Omniglot", ([stamp(path) for path in sources], size, filtered), decode)


def _check_whole(drawings: Classes, where: str) -> None:
    remedy = "Replace it with a whole copy of Omniglot."
    if len(drawings) != CHARACTERS:
        raise InputError(
            f"Found {len(drawings)} of Omniglot's {CHARACTERS} characters in {where}. {remedy}"
        )
    for name, images in drawings.items():
        if len(images) != DRAWINGS:
            raise InputError(
                f"{name} in {where} has {len(images)} drawings, not {DRAWINGS}. {remedy}"
            )
