"""A user's images as a pretrained model wants them: read again from their files, undistorted.

The bank keeps its classes, its rows and its digest, so the model meets the same episodes as the
other methods do.
"""

import logging
import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from kshotbench.datasets.bank import SPLITS, Bank, Split
from kshotbench.datasets.custom import reading
from kshotbench.datasets.custom.examples import Examples
from kshotbench.datasets.io import cache
from kshotbench.datasets.io.decoding import PLANNING_BYTES, SMALLEST_SIDE
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.options import Options
from kshotbench.datasets.resampling import preparation

log = logging.getLogger("kshotbench")

MOST_BYTES = 4 << 30
"""Images that would take more are stored smaller than the model's own size."""


def undistorted(side: int, crop: bool, longest_side: int | None = None) -> Preparation:
    """For a model that takes `side` pixels. Small images stay small, and the model scales them."""
    side = max(min(side, SMALLEST_SIDE), min(side, longest_side or side))
    return Preparation(side, side, channels=3, framing="crop" if crop else "pad")


def suited(bank: Bank, side: int, crop: bool, splits: tuple[Split, ...] = SPLITS) -> Preparation:
    """How to prepare the images of these splits, if the bank has files."""
    assert bank.originals
    how = undistorted(side, crop, bank.originals.longest_side)
    count = sum(bank.pixels.counts[index] for index in _classes_in(bank, splits))
    if how.height > (affordable := math.isqrt(MOST_BYTES // (3 * max(count, 1)))):
        log.warning(
            "The %d images of %s would take over %d GiB at %d pixels, so they get %d.",
            *(count, bank.name, MOST_BYTES >> 30, how.height, affordable),
        )
        return undistorted(affordable, crop)
    return how


def has_lost_nothing(bank: Bank, how: Preparation) -> bool:
    """Whether the bank's own images are as good as those that `how` would give."""
    assert bank.originals
    usual = preparation(bank)
    channels = bank.pixels.image_shape[0]
    plain = Preparation(how.height, how.width, channels, value_range=bank.value_range)
    return bank.originals.all_square and channels >= bank.originals.channels and usual == plain


def read_again(
    bank: Bank, how: Preparation, splits: tuple[Split, ...] = SPLITS, planning: bool = False
) -> Bank:
    """The bank with its images prepared anew from their files. Only these splits are stored."""
    originals, old = bank.originals, bank.pixels
    assert originals and how.channels
    shape = (how.channels, how.height, how.width)
    how = replace(how, value_range=bank.value_range)
    stored = _classes_in(bank, splits)
    places = np.split(originals.places, np.cumsum(old.counts)[:-1])

    def decode() -> cache.Classes:
        options = Options.model_validate_json(originals.options)
        with reading.listed(Path(originals.path), options) as listing:
            wanted = [place for index in stored for place in places[index]]
            images = iter(Examples(listing.only(wanted)).prepared(how))
        return {old.classes[i]: np.stack([next(images) for _ in places[i]]) for i in stored}

    source = (originals.key, stored, asdict(how))
    if planning and sum(old.counts) * math.prod(shape) > PLANNING_BYTES:
        known = cache.recall(cache.key_of(source, [Path(__file__)]))
        if not known:
            return bank.showing(old.as_placeholder(shape), how)
        new = known.pixels
    else:
        new = cache.cached(f"{bank.name} at {how.height} pixels", source, decode)
    absent = tuple(sorted(set(range(len(old.classes))).difference(stored)))
    return bank.showing(replace(old, digest=new.digest, image_shape=shape, absent=absent), how)


def _classes_in(bank: Bank, splits: tuple[Split, ...]) -> list[int]:
    return [index for index, split in enumerate(bank.splits) if split in splits]
