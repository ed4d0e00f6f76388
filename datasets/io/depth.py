"""Images of more than 8 bits: one scale that turns all the values of a dataset into bytes."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kshotbench.datasets.bank import Bytes

log = logging.getLogger("kshotbench")

Range = tuple[float, float]
"""The values that become black and white."""
Values = NDArray[Any]

USUAL_WHITES = (1.0, 255.0, 65535.0)
NO_DATA = 1e30
"""Values larger than this, of either sign, mark missing pixels in maps and scans."""
SAMPLES = 256
OUTLIER_SHARE, OUTLIER_REACH = 0.001, 4
"""An extreme value is clipped if it would make the range this many times that of the rest."""


def sample(values: Values) -> Values:
    """An image's smallest and largest value, then an even sample of its values."""
    known = values[np.abs(values.astype(np.float32)) < NO_DATA].astype(np.float32)
    if not known.size:
        return known
    return np.append([known.min(), known.max()], known[:: known.size // SAMPLES + 1 | 1])


def choose_range(samples: Iterable[Values]) -> Range | None:
    """The range of a dataset, from the `sample` of each of its deep images."""
    found = [own for own in samples if own.size]
    if not found:
        return None
    low, high = min(float(own[0]) for own in found), max(float(own[1]) for own in found)
    pooled = np.concatenate([own[2:] for own in found])
    bottom, top = np.quantile(pooled, [OUTLIER_SHARE, 1 - OUTLIER_SHARE]).tolist()
    if reach := OUTLIER_REACH * (top - bottom):
        low, high = (bottom if top - low > reach else low), (top if high - bottom > reach else high)
    for white in USUAL_WHITES:
        if low >= 0 and high <= white and (high - low >= white / 2 or high == low):
            return 0.0, white
    return low, high if high > low else low + 1


def widened(measured: Range | None) -> Range | None:
    """Values within [0, 1] or [0, 255] keep their usual meaning, however little of it they fill."""
    if not measured or measured[0] < 0 or measured[1] > 255:
        return measured
    return 0.0, 1.0 if measured[1] < 1.001 else 255.0


def reconcile(stored: Range | None, measured: Range | None) -> Range | None:
    """A model's range, unless new images would be mostly clipped or nearly flat within it."""
    if not stored or not measured:
        return stored or measured
    overlap = min(stored[1], measured[1]) - max(stored[0], measured[0])
    if overlap >= max((measured[1] - measured[0]) / 4, (stored[1] - stored[0]) / 12):
        return stored
    log.warning(
        "These images run from %g to %g, and the training images from %g to %g, so they get a "
        "scale of their own.",
        *(*measured, *stored),
    )
    return measured


def to_bytes(values: Values, value_range: Range | None) -> Bytes:
    """Missing values become the image's median. Without a range, the image's own is used."""
    low, high = value_range or choose_range([sample(values)]) or (0, 1)
    values = values.astype(np.float64)
    if (missing := ~(np.abs(values) < NO_DATA)).any():
        values[missing] = low if missing.all() else np.median(values[~missing])
    scaled: Bytes = ((values - low) * (255 / (high - low))).round().clip(0, 255).astype(np.uint8)
    return scaled
