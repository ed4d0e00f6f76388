"""The datasets, by name."""

from collections.abc import Callable

from kshotbench.datasets import glyphs, omniglot
from kshotbench.datasets.bank import Bank
from kshotbench.errors import unknown

DATASETS: dict[str, Callable[[], Bank]] = {
    "omniglot": omniglot.standard,
    "omniglot:homework": omniglot.homework,
    "omniglot:santoro": omniglot.santoro,
    "omniglot:lake": omniglot.lake,
    "glyphs": glyphs.load,
}


def load(name: str) -> Bank:
    if name not in DATASETS:
        raise unknown("dataset", name, DATASETS)
    return DATASETS[name]()
