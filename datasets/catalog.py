"""The datasets, by name or by path."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kshotbench.datasets import derived
from kshotbench.datasets.bank import Bank
from kshotbench.datasets.builtin import cifar_fs, glyphs, mini_imagenet, omniglot
from kshotbench.datasets.custom import own
from kshotbench.datasets.custom.pairs import from_pairs
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.options import Options
from kshotbench.datasets.resampling import preparation, prepared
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
USUAL = Options()


def load(dataset: object, options: Options = USUAL, *, planning: bool = False) -> Bank:
    """The bank of a dataset: a name, a path, a `Bank`, or a torch dataset of (input, label) pairs.

    With `planning`, large images are not decoded unless they are cached already. The bank then has
    the right classes, splits and shape, but is only good for listing and timing cells.
    """
    if isinstance(dataset, Bank):
        return resized(dataset, options)
    if not isinstance(dataset, str | Path):
        return resized(from_pairs(dataset, size=options.image_size), options)
    name = str(dataset)
    if name in DATASETS:
        return resized(DATASETS[name](), options)
    path = _path(name)
    if path.name in ("omniglot_resized", "omniglot_resized.zip"):
        return resized(omniglot.homework(path), options)
    return _renamed(own.load(path, options))


def load_for_testing(
    name: str, options: Options = USUAL, like: Preparation | None = None, *, planning: bool = False
) -> Bank:
    """A dataset to test on, prepared `like` the training images: see `resampling.preparation`.

    The test classes of a user's dataset are those of its test split, or else all of them.
    """
    if name in DATASETS:
        return prepared(DATASETS[name](), like) if like else load(name, options)
    return _renamed(own.load(_path(name), options, like, for_testing=True))


def tested_on(bank: Bank, name: str, options: Options = USUAL) -> Bank:
    """`bank`, with its test classes replaced by another dataset's, prepared in the same way."""
    return derived.crossed(bank, load_for_testing(name, options, preparation(bank)))


def resized(bank: Bank, options: Options) -> Bank:
    old = preparation(bank)
    if old is None:
        return bank
    height, width = (options.image_size or side for side in (old.height, old.width))
    how = replace(old, height=height, width=width, channels=options.channels or old.channels)
    if how == old:
        return bank
    return replace(prepared(bank, how), name=f"{bank.name} {how.channels}x{height}x{width}")


def _renamed(bank: Bank) -> Bank:
    """A folder that is called `omniglot` is not the dataset that the published figures are for."""
    return replace(bank, name=f"./{bank.name}") if bank.name in DATASETS else bank


def _path(name: str) -> Path:
    path = Path(name).expanduser()
    if name and path.exists():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no dataset at {name}. Check the path.")
    raise unknown("dataset or folder", name, DATASETS)
