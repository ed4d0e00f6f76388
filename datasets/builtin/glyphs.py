"""Synthetic handwriting, for machines without Omniglot.

An alphabet is a small stock of strokes, each a cubic Bezier curve. A character is a program:
it picks two to four of them, scales them, and starts each on an earlier stroke or apart from it.
A drawing runs the program with an unsteady hand: every control point moves, every stroke shifts,
and the whole is sheared, scaled and displaced.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from kshotbench.datasets.bank import SPLITS, Bank, Bytes, Split
from kshotbench.datasets.io.cache import Classes, cached

Points = NDArray[np.float64]

ALPHABETS: dict[Split, int] = {"train": 34, "val": 6, "test": 14}
CHARACTERS, DRAWINGS, STOCK = 30, 20, 8
SIZE, OVERSAMPLING, PEN = 28, 3, 4
POINT_NOISE, STROKE_NOISE, SHAPE_NOISE, PLACE_NOISE = 0.075, 0.04, 0.12, 0.08

_T = np.linspace(0, 1, 10)[:, None]
BEZIER = np.hstack([(1 - _T) ** 3, 3 * _T * (1 - _T) ** 2, 3 * _T**2 * (1 - _T), _T**3])


def load() -> Bank:
    pixels = cached("glyphs", "glyphs", _draw_all)
    splits = [split for split in SPLITS for _ in range(ALPHABETS[split] * CHARACTERS)]
    return Bank("glyphs", pixels, tuple(splits), turned=SPLITS, synthetic=True, inverted=True)


def _draw_all() -> Classes:
    classes = {}
    for alphabet in range(sum(ALPHABETS.values())):
        random = np.random.RandomState(alphabet)  # NumPy keeps this generator's stream fixed.
        stock = random.normal(size=(STOCK, 4, 2)).cumsum(1)
        for character in range(CHARACTERS):
            name = f"alphabet{alphabet:02}/character{character:02}"
            classes[name] = _draw(_program(stock, random), random)
    return classes


def _program(stock: Points, random: np.random.RandomState) -> Points:
    """The control points [strokes,4,2] of one character, which fills a unit square."""
    strokes: list[Points] = []
    for index in random.choice(len(stock), random.randint(2, 5), replace=False):
        stroke = stock[index] - stock[index, 0]
        stroke *= random.uniform(0.6, 1.2) / np.ptp(BEZIER @ stroke, axis=0).max()
        if strokes and random.rand() < 0.7:
            start = BEZIER[random.randint(len(BEZIER))] @ strokes[random.randint(len(strokes))]
        else:
            start = random.uniform(-0.4, 0.4, 2)
        strokes.append(stroke + start)
    points = np.stack(strokes)
    ink = (BEZIER @ points).reshape(-1, 2)
    low, high = ink.min(0), ink.max(0)
    centred: Points = (points - (low + high) / 2) / (high - low).max()
    return centred


def _draw(program: Points, random: np.random.RandomState) -> Bytes:
    points = program + random.normal(0, POINT_NOISE, (DRAWINGS, *program.shape))
    points += random.normal(0, STROKE_NOISE, (DRAWINGS, len(program), 1, 2))
    points = points @ (np.eye(2) + random.normal(0, SHAPE_NOISE, (DRAWINGS, 1, 2, 2)))
    points += random.normal(0, PLACE_NOISE, (DRAWINGS, 1, 1, 2))
    side = SIZE * OVERSAMPLING
    images = []
    for strokes in (BEZIER @ points * 0.62 + 0.5) * side:
        page = Image.new("L", (side, side))
        pen = ImageDraw.Draw(page)
        for stroke in strokes:
            pen.line(stroke.ravel().tolist(), fill=255, width=PEN)
        images.append(np.asarray(page.reduce(OVERSAMPLING)))
    return np.stack(images)[:, None]
