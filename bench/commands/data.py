"""`data`: what a dataset holds, in words and as a contact sheet."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from kshotbench.bench.report.figures.drawing import drawing, to_png
from kshotbench.datasets.bank import SPLIT_NAMES, SPLITS, Bank, Bytes
from kshotbench.datasets.episodes.keys import stream
from kshotbench.datasets.episodes.sampler import Sampler

LISTED = 200
"""The most classes of a split that are named."""
SHEET_CLASSES, SHEET_IMAGES = 8, 8


def describe(bank: Bank) -> Iterator[str]:
    pixels = bank.pixels
    channels, height, width = pixels.image_shape
    kind = ("grey" if channels == 1 else "colour") + ", SYNTHETIC" * bank.synthetic
    yield f"{bank.name}: {len(pixels.classes):,} classes, {sum(pixels.counts):,} images"
    yield f"{height}x{width} {kind}, digest {bank.digest}"
    for split in SPLITS:
        members = bank.members(split)
        total = sum(pixels.counts[index] for index in members)
        turned = ", and their quarter turns" * (split in bank.turned)
        yield f"\n{SPLIT_NAMES[split]}: {len(members):,} classes{turned}, {total:,} images"
        names = [f"{pixels.classes[index]} ({pixels.counts[index]})" for index in members[:LISTED]]
        names += [f"and {len(members) - LISTED:,} more"] * (len(members) > LISTED)
        yield from textwrap.wrap(", ".join(names), 80, initial_indent="  ", subsequent_indent="  ")
    ways = min(bank.most_ways(split) for split in SPLITS)
    shots = min(bank.fewest_images(split) for split in SPLITS) - 1
    yield ""
    if ways >= 2 and shots >= 1:
        yield f"Tasks: up to {ways} ways and {shots} shots ({ways}w{shots}s)."
    else:
        yield "Tasks: none, as each split needs 2 classes, and each class 2 images."
        yield "Few classes can still be tested on, with --test-dataset."
    if min(pixels.counts) < max(pixels.counts):
        yield f"The smallest class is {pixels.classes[np.argmin(pixels.counts)]}."


def contact_sheet(bank: Bank, path: Path) -> None:
    """Some classes of each split, and an episode, as a method sees them."""
    images, starts = bank.pixels.read(), np.cumsum([0, *bank.pixels.counts])
    with drawing(to_png(path), 12, 9.5) as figure:
        figure.suptitle(bank.name + " (SYNTHETIC data)" * bank.synthetic)
        panels = figure.subplots(2, 2).ravel()
        for panel, split in zip(panels, SPLITS, strict=False):
            members = bank.members(split)
            shown = members[:: max(1, len(members) // SHEET_CLASSES)][:SHEET_CLASSES]
            # A class is stored darkest first, so its first images would not be typical.
            rows = [_spread(images[starts[i] : starts[i + 1]], SHEET_IMAGES) for i in shown]
            _sheet(panel, rows, [bank.pixels.classes[index] for index in shown], SPLIT_NAMES[split])
        ways, queries = min(5, bank.most_ways("test")), min(5, bank.fewest_images("test") - 1)
        if ways < 2 or queries < 1:
            _sheet(panels[3], [], [], "too few test classes or images for an episode")
            return
        draws = Sampler(bank, "test").episodes(stream("sheet", start=0, count=1), ways, 1, queries)
        rows_, turns, labels = (np.hstack(parts)[0] for parts in zip(*draws, strict=True))
        seen = np.stack([np.rot90(images[r], t, (1, 2)) for r, t in zip(rows_, turns, strict=True)])
        title = f"a {ways}w1s test episode: the support image, then queries"
        names = [f"label {label}" for label in range(ways)]
        _sheet(panels[3], [seen[labels == label] for label in range(ways)], names, title)


def _spread(images: Bytes, count: int) -> Bytes:
    return images[:: max(1, len(images) // count)][:count]


def _sheet(panel: Axes, rows: list[Bytes], names: list[str], title: str) -> None:
    panel.set(title=title, xticks=[], yticks=[])
    panel.grid(False)
    if not rows:
        return
    height, width = (side + 2 for side in rows[0].shape[2:])
    page = np.full((len(rows) * height, max(map(len, rows)) * width, 3), 200, np.uint8)
    for y, row in enumerate(rows):
        for x, image in enumerate(row):
            top, left = y * height + 1, x * width + 1
            page[top : top + height - 2, left : left + width - 2] = image.transpose(1, 2, 0)
    panel.imshow(page)
    short = [name if len(name) <= 26 else f"…{name[-25:]}" for name in names]
    panel.set_yticks((np.arange(len(rows)) + 0.5) * height, short, fontsize="small")
