"""Random numbers without a generator's state.

A key is a 64-bit integer, and all that is drawn from it is a function of it alone (SplitMix64;
Steele, Lea and Flood 2014). An episode has one key, so it is the same in any batch and on any
device. Every function takes an array of keys and draws for each.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kshotbench.files import digest

Keys = NDArray[np.uint64]
Ints = NDArray[np.int64]


def stream(*name: object, start: int, count: int) -> Keys:
    """Keys number `start` onward of the endless stream called `name`."""
    root = np.array([int(digest(*name), 16)], dtype=np.uint64)
    return fold(root, np.arange(start, start + count))


def fold(keys: Keys, values: ArrayLike) -> Keys:
    """Independent keys, one for each value."""
    mixed = keys + (np.asarray(values).astype(np.uint64) + np.uint64(1)) * 0x9E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return (mixed ^ (mixed >> 31)).astype(np.uint64, copy=False)


def spread(keys: Keys, count: int) -> Keys:
    """[...] -> [...,count]"""
    return fold(keys[..., None], np.arange(count))


def below(keys: Keys, limits: ArrayLike) -> Ints:
    return (keys % np.asarray(limits).astype(np.uint64)).astype(np.int64)


def symmetric(keys: Keys) -> NDArray[np.float32]:
    """Uniform in [-1, 1)."""
    return (keys >> 40).astype(np.float32) / np.float32(1 << 23) - np.float32(1)


def permutation(keys: Keys, count: int) -> Ints:
    return spread(keys, count).argsort(kind="stable")


def distinct(keys: Keys, limits: ArrayLike, count: int) -> Ints:
    """[...] -> [...,count] different numbers below each limit, in random order.

    This decodes a Lehmer code, so the work does not grow with the limits.
    """
    picks = below(spread(keys, count), np.asarray(limits)[..., None] - np.arange(count))
    for index in reversed(range(count - 1)):
        later = picks[..., index + 1 :]
        later += later >= picks[..., index, None]
    return picks
