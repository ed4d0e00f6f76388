"""A bank's images at another size, or prepared as another dataset's are."""

from dataclasses import asdict, replace

import numpy as np

from kshotbench.datasets.bank import Bank
from kshotbench.datasets.io.cache import Classes, cached
from kshotbench.datasets.io.decoding import check_size
from kshotbench.datasets.io.pictures import Preparation, prepare, restore


def preparation(bank: Bank) -> Preparation | None:
    """How the bank's images were made from their files. None for a bank of vectors."""
    if len(bank.pixels.image_shape) != 3:
        return None
    channels, height, width = bank.pixels.image_shape
    return Preparation(height, width, channels, bank.inverted, bank.filtered, bank.value_range)


def prepared(bank: Bank, how: Preparation) -> Bank:
    """The bank's own images, resampled. They gain no detail."""
    how = replace(how, value_range=bank.value_range)
    if how == preparation(bank):
        return bank
    old = bank.pixels
    check_size(sum(old.counts), max(how.height, how.width), how.channels or 3)

    def convert() -> Classes:
        parts = np.split(old.read(), np.cumsum(old.counts)[:-1])
        return {
            name: np.stack([prepare(restore(image, bank.inverted), how) for image in images])
            for name, images in zip(old.classes, parts, strict=True)
        }

    pixels = cached(f"{bank.name} at another size", (bank.digest, asdict(how)), convert)
    pixels = replace(pixels, copies=old.copies)
    return replace(bank, pixels=pixels, inverted=how.inverted, filtered=how.filtered)
