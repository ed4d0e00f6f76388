"""A bank: decoded images, grouped into classes, with the classes dealt into splits."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from kshotbench.errors import InputError
from kshotbench.files import cache_folder, digest

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Pixels:
    """Images [n,C,H,W] in a cache file, stored class after class."""

    digest: str
    image_shape: tuple[int, int, int]
    classes: tuple[str, ...]
    counts: tuple[int, ...]

    @property
    def path(self) -> Path:
        return cache_folder() / "banks" / f"{self.digest}.npy"

    def read(self) -> Bytes:
        """A private mapping of the file, so that workers on one machine share its pages."""
        images: Bytes = np.load(self.path, mmap_mode="c")
        return images


@dataclass(frozen=True)
class Bank:
    name: str
    pixels: Pixels
    splits: tuple[Split, ...]
    """The split of each class."""
    turned: tuple[Split, ...] = ()
    """The splits in which each quarter turn of a class counts as a further class."""
    groups: tuple[str, ...] = ()
    """If given, the group of each class. An episode then stays within one group."""
    photos: bool = False
    """Whether a mirror image shows the same class."""
    synthetic: bool = False
    inverted: bool = False
    filtered: bool = True
    value_range: tuple[float, float] | None = None
    """These three are as in `Preparation`."""

    @cached_property
    def digest(self) -> str:
        """Identifies the dataset in results, wherever and however its source was stored."""
        pixels = self.pixels
        layout = (self.splits, self.turned, self.groups, self.photos)
        return digest(pixels.digest, pixels.image_shape, pixels.classes, pixels.counts, layout)

    def members(self, split: Split) -> list[int]:
        return [index for index, own in enumerate(self.splits) if own == split]

    def pools(self, split: Split) -> list[list[int]]:
        """The sets of classes from one of which each episode is drawn."""
        pools: dict[str, list[int]] = {}
        for index in self.members(split):
            pools.setdefault(self.groups[index] if self.groups else "", []).append(index)
        return list(pools.values())

    def turns(self, split: Split, wanted: bool = True) -> int:
        """How many classes each stored class of the split counts as."""
        return 4 if wanted and split in self.turned else 1

    def most_ways(self, split: Split, turn: bool = True) -> int:
        return max(map(len, self.pools(split)), default=0) * self.turns(split, turn)

    def fewest_images(self, split: Split) -> int:
        return min((self.pixels.counts[index] for index in self.members(split)), default=0)

    def require(self, split: Split, ways: int, images: int, turn: bool = True) -> None:
        """Refuse episodes of `ways` classes and `images` of each, if the split cannot give them."""
        where = f"the {SPLIT_NAMES[split]} split of {self.name}"
        if ways > (classes := self.most_ways(split, turn)):
            raise InputError(
                f"An episode needs {ways} classes, but {where} allows {classes}. Use fewer ways."
            )
        counts = sorted(
            (self.pixels.counts[i], self.pixels.classes[i]) for i in self.members(split)
        )
        if small := [f"{name} has {count}" for count, name in counts if count < images]:
            more = f", and {len(small) - 3} more have too few" * (len(small) > 3)
            raise InputError(
                f"An episode needs {images} images of each class, queries included, but in {where} "
                f"{', '.join(small[:3])}{more}. Use fewer shots, or add images."
            )
