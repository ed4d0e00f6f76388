"""Random numbers without a generator's state.

A key is 64 bits, and all that is drawn from it is a function of it alone (SplitMix64; Steele, Lea
and Flood 2014). An episode has one key, so it is the same in any batch and on any device. Every
function takes a tensor of keys and draws for each, on their device and without waiting for it.

The bits count as an unsigned number, but are held in int64, for which torch has the arithmetic.
"""

import torch
from torch import Tensor

from kshotbench.files import digest

Keys = Tensor


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _down(keys: Keys, bits: int) -> Tensor:
    """An unsigned shift to the right."""
    return (keys >> bits).bitwise_and_(2 ** (64 - bits) - 1)


def root(*name: object) -> Keys:
    """The key [1] that a name stands for."""
    return torch.tensor([_signed(int(digest(*name), 16))])


def stream(*name: object, start: int, count: int) -> Keys:
    """Keys number `start` onward of the endless stream called `name`."""
    return fold(root(*name), torch.arange(start, start + count))


def fold(keys: Keys, values: Tensor | int) -> Keys:
    """Independent keys, one for each value."""
    stride = (values + 1) * _signed(0x9E3779B97F4A7C15)
    mixed = keys + (_signed(stride) if isinstance(stride, int) else stride)
    mixed.bitwise_xor_(_down(mixed, 30)).mul_(_signed(0xBF58476D1CE4E5B9))
    mixed.bitwise_xor_(_down(mixed, 27)).mul_(_signed(0x94D049BB133111EB))
    return mixed.bitwise_xor_(_down(mixed, 31))


def spread(keys: Keys, count: int) -> Keys:
    """[...] -> [...,count]"""
    return fold(keys[..., None], torch.arange(count, device=keys.device))


def below(keys: Keys, limits: Tensor | int) -> Tensor:
    return (_down(keys, 1) % limits * 2 + (keys & 1)) % limits


def symmetric(keys: Keys) -> Tensor:
    """Uniform in [-1, 1)."""
    return _down(keys, 40).float() / 2**23 - 1


def permutation(keys: Keys, count: int) -> Tensor:
    return (spread(keys, count) ^ -(2**63)).argsort(stable=True)


def distinct(keys: Keys, limits: Tensor | int, count: int) -> Tensor:
    """[...] -> [...,count] different numbers below each limit, in random order.

    This decodes a Lehmer code, so the work does not grow with the limits.
    """
    places = torch.arange(count, device=keys.device).view(-1, *[1] * keys.dim())
    picks = below(fold(keys, places), limits - places)
    for index in reversed(range(count - 1)):
        later = picks[index + 1 :]
        later += later >= picks[index]
    return picks.movedim(0, -1)
