"""Which images make up an episode. Only indices are handled here; `render` makes the tensors."""

from typing import NamedTuple

import numpy as np

from kshotbench.datasets.bank import Bank, Split
from kshotbench.datasets.keys import Ints, Keys, below, distinct, fold, permutation, spread

POOL = 20
"""Images of each class that an online episode draws from, unless it needs more."""


class Draw(NamedTuple):
    """For each image, its row in the bank, its quarter turns and its label. All are [B,T]."""

    rows: Ints
    turns: Ints
    labels: Ints

    def take(self, order: Ints) -> "Draw":
        episodes = np.arange(len(order))[:, None]
        return Draw(*(part[episodes, order] for part in self))


class Sampler:
    """Draws from one split. Each function takes one key for each episode."""

    def __init__(self, bank: Bank, split: Split, turn: bool = True) -> None:
        pools = bank.pools(split)
        members = np.concatenate(pools)
        counts = np.array(bank.pixels.counts)
        self.turns = bank.turns(split, turn)
        self.counts = counts[members]
        self.starts = (counts.cumsum() - counts)[members]
        self.pool_sizes = np.array([len(pool) for pool in pools]) * self.turns
        self.pool_starts = self.pool_sizes.cumsum() - self.pool_sizes
        self.classes = len(members) * self.turns
        self.fewest_images = int(self.counts.min())

    def episodes(self, keys: Keys, ways: int, shots: int, queries: int) -> tuple[Draw, Draw]:
        """The support and query sets, each shuffled."""
        rounds = self._rounds(keys, ways, shots + queries)
        support = rounds.take(permutation(fold(keys, [3]), ways * shots))
        return support, rounds.take(ways * shots + permutation(fold(keys, [4]), ways * queries))

    def rounds(self, keys: Keys, ways: int, count: int) -> Draw:
        """`count` rounds of one image a class, each round in an order of its own."""
        order = permutation(spread(fold(keys, [3]), count), ways) + ways * np.arange(count)[:, None]
        return self._rounds(keys, ways, count).take(order.reshape(len(keys), -1))

    def stream(self, keys: Keys, ways: int, length: int) -> Draw:
        """`length` different images, drawn from a pool with as many of each class."""
        count = min(self.fewest_images, max(POOL, -(-2 * length // ways)))
        return self._rounds(keys, ways, count).take(distinct(fold(keys, [3]), ways * count, length))

    def flat(self, keys: Keys) -> Draw:
        """One image for each key, labelled with its class among all those of the split."""
        labels = below(fold(keys, [0]), self.classes)
        members, turns = np.divmod(labels, self.turns)
        rows = self.starts[members] + below(fold(keys, [1]), self.counts[members])
        return Draw(rows[:, None], turns[:, None], labels[:, None])

    def _rounds(self, keys: Keys, ways: int, count: int) -> Draw:
        """`count` rounds of one image a class, with labels 0 to `ways` - 1 in each."""
        roomy = np.flatnonzero(self.pool_sizes >= ways)
        pools = roomy[below(fold(keys, [0]), len(roomy))]
        classes = distinct(fold(keys, [1]), self.pool_sizes[pools], ways)
        members, turns = np.divmod(self.pool_starts[pools, None] + classes, self.turns)
        # Two turns of one character get the same key, and so the same drawings in each round.
        # No drawing can then be a query under one turn and in the support set under another.
        images = distinct(fold(fold(keys, [2])[:, None], members), self.counts[members], count)
        rows = (self.starts[members, None] + images).swapaxes(1, 2).reshape(len(keys), -1)
        return Draw(rows, np.tile(turns, count), np.tile(np.arange(ways), (len(keys), count)))
