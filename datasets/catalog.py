"""The datasets, by name."""

from collections.abc import Callable
from pathlib import Path

from kshotbench.datasets import cifar_fs, glyphs, mini_imagenet, omniglot
from kshotbench.datasets.bank import Bank
from kshotbench.errors import InputError, unknown

DATASETS: dict[str, Callable[[], Bank]] = {
    "omniglot": omniglot.standard,
    "omniglot:homework": omniglot.homework,
    "omniglot:santoro": omniglot.santoro,
    "omniglot:lake": omniglot.lake,
    "cifar-fs": cifar_fs.load,
    "mini-imagenet": mini_imagenet.load,
    "glyphs": glyphs.load,
}


def load(name: str) -> Bank:
    """A built-in dataset, or the path of the `omniglot_resized` folder or zip."""
    if name in DATASETS:
        return DATASETS[name]()
    path = Path(name).expanduser()
    if path.exists():
        return omniglot.homework(path)
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no dataset at {name}. Check the path.")
    raise unknown("dataset", name, DATASETS)
