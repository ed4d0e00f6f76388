"""The datasets, by name or by path."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kshotbench.datasets import derived
from kshotbench.datasets.bank import Bank
from kshotbench.datasets.builtin import cifar_fs, glyphs, mini_imagenet, omniglot
from kshotbench.datasets.custom import own
from kshotbench.datasets.options import Options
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


def load(name: str, options: Options = USUAL) -> Bank:
    if name in DATASETS:
        return resized(DATASETS[name](), options)
    path = _path(name)
    if path.name in ("omniglot_resized", "omniglot_resized.zip"):
        return resized(omniglot.homework(path), options)
    return _renamed(own.load(path, options))


def tested_on(bank: Bank, name: str, options: Options = USUAL) -> Bank:
    """`bank`, with its test classes replaced by another dataset's, prepared in the same way."""
    how = derived.preparation(bank)
    if name in DATASETS:
        return derived.crossed(bank, derived.prepared(DATASETS[name](), how))
    return derived.crossed(bank, _renamed(own.load(_path(name), options, how)))


def resized(bank: Bank, options: Options) -> Bank:
    channels, height, width = bank.pixels.image_shape
    height, width = (options.image_size or side for side in (height, width))
    channels = options.channels or channels
    how = replace(derived.preparation(bank), height=height, width=width, channels=channels)
    if how == derived.preparation(bank):
        return bank
    return replace(derived.prepared(bank, how), name=f"{bank.name} {channels}x{height}x{width}")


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
