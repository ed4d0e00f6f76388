"""Decoding many image files on every core, within stated limits."""

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from math import prod
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import loky
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kshotbench.console import bars
from kshotbench.datasets.bank import Bytes
from kshotbench.datasets.io.cache import Classes
from kshotbench.datasets.io.pictures import Preparation, is_deep, prepare, sample_values
from kshotbench.datasets.io.sources import Tree
from kshotbench.errors import InputError

MOST_IMAGES = 2_000_000
MOST_BYTES = 16 << 30
SMALLEST_SIDE, USUAL_SIDE = 16, 84
CHUNK = 64
WORTH_WORKERS = 50_000_000
"""Source pixels, counting 10,000 for opening each file, from which workers repay their start."""
PLANNING_BYTES = 64 << 20
"""Decoding more than this is not worth the wait if a run is only being planned."""

Arrays = list[NDArray[Any]]
Read = Callable[[Image.Image], NDArray[Any]]


def check_size(count: int, side: int, channels: int) -> None:
    if count > MOST_IMAGES:
        raise InputError(
            f"There are {count:,} images, and the limit is {MOST_IMAGES:,}. Use fewer."
        )
    if (size := count * side * side * channels) > MOST_BYTES:
        raise InputError(
            f"{count:,} images of {side}x{side} need {size / 2**30:.0f} GiB, and the limit is "
            f"{MOST_BYTES >> 30}. Set a smaller image_size."
        )


class Survey(NamedTuple):
    """What the headers of some image files tell."""

    side: int
    """A side that suits the images."""
    channels: int
    """1 if all are grey, and 3 if some may not be."""
    deep: list[str]
    """The files with more than 8 bits a channel."""
    pixels: int
    """In all the files together."""
    longest_side: int
    all_square: bool

    @classmethod
    def of(cls, sizes: Sequence[tuple[int, ...]], channels: int, deep: list[str]) -> "Survey":
        """From the width and height of each image."""
        side = max(SMALLEST_SIDE, min(USUAL_SIDE, int(median(map(min, sizes)))))
        all_square = all(width == height for width, height in sizes)
        return cls(side, channels, deep, sum(map(prod, sizes)), max(map(max, sizes)), all_square)


def survey(tree: Tree, names: Sequence[str]) -> Survey:
    sizes, channels, deep = [], 1, []
    for name in names:
        with tree.picture(name) as image:
            sizes.append(image.size)
            channels = max(channels, 1 if image.mode.startswith(("1", "L", "I", "F")) else 3)
            if is_deep(image):
                deep.append(name)
    return Survey.of(sizes, channels, deep)


def sample_deep(tree: Tree, names: Sequence[str]) -> Arrays:
    """What it takes to choose one scale for these deep images."""
    return _read_all(tree, names, sample_values, "Measuring images")


def decode(tree: Tree, names: Sequence[str], how: Preparation) -> list[Bytes]:
    return _read_all(tree, names, partial(prepare, how=how), "Decoding images")


def _read_all(tree: Tree, names: Sequence[str], read: Read, title: str) -> Arrays:
    arrays: Arrays = []
    if names:
        with bars() as progress, closing(_chunks(tree, names, read)) as chunks:
            task = progress.add_task(title, total=len(names))
            for chunk in chunks:
                arrays += chunk
                progress.advance(task, len(chunk))
    return arrays


def _chunks(tree: Tree, names: Sequence[str], read: Read) -> Generator[Arrays, None, None]:
    chunks = [names[start : start + CHUNK] for start in range(0, len(names), CHUNK)]
    with tree.picture(names[len(names) // 2]) as image:
        work = len(names) * (image.width * image.height + 10_000)
    if work < WORTH_WORKERS or len(chunks) == 1:
        yield from (_read(tree, read, chunk) for chunk in chunks)
        return
    workers = loky.ProcessPoolExecutor(initializer=_end_with, initargs=(os.getpid(),))
    try:
        yield from workers.map(partial(_read_at, tree.path, tree.shown_as, read), chunks)
    finally:
        workers.shutdown(kill_workers=True)


def _read(tree: Tree, read: Read, names: Sequence[str]) -> Arrays:
    arrays = []
    for name in names:
        with tree.picture(name) as image:
            arrays.append(read(image))
    return arrays


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


_tree_of_this_worker = cache(Tree)


def _read_at(path: Path, shown_as: Path, read: Read, names: Sequence[str]) -> Arrays:
    return _read(_tree_of_this_worker(path, shown_as), read, names)


def decode_classes(tree: Tree, files: Mapping[str, Sequence[str]], how: Preparation) -> Classes:
    """The images of each class, from the names of its files. `how` must give the channels."""
    names = [name for own in files.values() for name in own]
    images = iter(decode(tree, names, how))
    return {label: np.stack([next(images) for _ in own]) for label, own in files.items()}
