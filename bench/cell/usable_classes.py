"""Which classes of a bank a task can use. A few small ones must not spoil it for the rest."""

import math
from functools import lru_cache

from kshotbench.bench.spec.tasks import Shape
from kshotbench.datasets.bank import Bank


def images_needed(shape: Shape) -> int:
    """The fewest of each class in one episode, queries included."""
    return math.ceil(shape.length / shape.ways) or shape.shots + 1


@lru_cache(maxsize=256)
def serving(bank: Bank, shape: Shape, queries: int) -> Bank:
    needed = images_needed(shape)
    if shape.length:
        return bank.pooled().serving(needed - 1, needed, shape.ways)
    return bank.serving(needed - 1, queries, shape.ways)


@lru_cache(maxsize=256)
def with_at_least(bank: Bank, shots: int, queries: int) -> Bank:
    classes = range(len(bank.splits))
    return bank.without(index for index in classes if bank.queries_of(index, shots) < queries)


def queries_in_a_test(bank: Bank, shape: Shape, wanted: int, insist: bool) -> int:
    """How many queries each test class gives. Those that cannot give so many are left out.

    With `insist`, it is `wanted` wherever enough classes can give that.
    """
    if insist and with_at_least(bank, shape.shots, wanted).most_ways("test") >= shape.ways:
        return wanted
    return min(wanted, serving(bank, shape, wanted).fewest_queries("test", shape.shots))


def ways_for_every_class(bank: Bank, turn: bool) -> int:
    """The most ways at which each training class can be in an episode.

    An episode stays within one group of classes, so more ways would leave out the small groups.
    """
    return min(map(len, bank.pools("train")), default=0) * bank.turns("train", turn)
