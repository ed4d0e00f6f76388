"""Decoding many image files on every core, within stated limits."""

import os
import signal
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from statistics import median

import loky
import numpy as np

from kshotbench.console import bars
from kshotbench.datasets.bank import Bytes
from kshotbench.datasets.io.cache import Classes
from kshotbench.datasets.io.pictures import Preparation, prepare
from kshotbench.datasets.io.sources import Tree
from kshotbench.errors import InputError

MOST_IMAGES = 2_000_000
MOST_BYTES = 16 << 30
SMALLEST_SIDE, USUAL_SIDE = 16, 84
CHUNK = 64
WORTH_WORKERS = 50_000_000
"""Source pixels, counting 10,000 for opening each file, from which workers repay their start."""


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


def survey(tree: Tree, names: Sequence[str]) -> tuple[int, int]:
    """From the headers alone: a side that suits the images, and whether 1 channel or maybe 3."""
    sides, channels = [], 1
    for name in names:
        with tree.picture(name) as image:
            sides.append(min(image.size))
            channels = max(channels, 1 if image.mode.startswith(("1", "L", "I", "F")) else 3)
    return max(SMALLEST_SIDE, min(USUAL_SIDE, int(median(sides)))), channels


def decode(tree: Tree, names: Sequence[str], how: Preparation) -> list[Bytes]:
    images: list[Bytes] = []
    with bars() as progress, closing(_chunks(tree, names, how)) as chunks:
        task = progress.add_task("Decoding images", total=len(names))
        for chunk in chunks:
            images += chunk
            progress.advance(task, len(chunk))
    return images


def _chunks(
    tree: Tree, names: Sequence[str], how: Preparation
) -> Generator[list[Bytes], None, None]:
    chunks = [names[start : start + CHUNK] for start in range(0, len(names), CHUNK)]
    with tree.picture(names[len(names) // 2]) as image:
        work = len(names) * (image.width * image.height + 10_000)
    if work < WORTH_WORKERS or len(chunks) == 1:
        yield from (_decode(tree, how, chunk) for chunk in chunks)
        return
    workers = loky.ProcessPoolExecutor(initializer=_end_with, initargs=(os.getpid(),))
    try:
        yield from workers.map(partial(_decode_at, tree.path, how), chunks)
    finally:
        workers.shutdown(kill_workers=True)


def _decode(tree: Tree, how: Preparation, names: Sequence[str]) -> list[Bytes]:
    images = []
    for name in names:
        with tree.picture(name) as image:
            images.append(prepare(image, how))
    return images


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


_tree_of_this_worker = cache(Tree)


def _decode_at(path: Path, how: Preparation, names: Sequence[str]) -> list[Bytes]:
    return _decode(_tree_of_this_worker(path), how, names)


def decode_classes(tree: Tree, files: Mapping[str, Sequence[str]], how: Preparation) -> Classes:
    """The images of each class, from the names of its files. `how` must give the channels."""
    names = [name for own in files.values() for name in own]
    images = iter(decode(tree, names, how) if names else ())
    return {label: np.stack([next(images) for _ in own]) for label, own in files.items()}
