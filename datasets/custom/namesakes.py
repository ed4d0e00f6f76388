"""Whether classes of one name in different places are one class, judged by how they look.

`day1/cat` and `day2/cat` are one class, and `Greek/character01` and `Latin/character01` are not.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

MOST_CLASSES, MOST_EXAMPLES = 2000, 100
"""How many classes are tried, and how many examples of each are averaged."""
SIGNIFICANCE, LEAST_SHARE = 1e-4, 0.3


def look_alike(classes: Mapping[str, Sequence[NDArray[Any]]], names: Mapping[str, str]) -> bool:
    """Whether the mean nearest to a class's mean is a namesake's, far more often than by chance.

    `classes` holds each class's images or vectors, and `names` its name without its place.
    """
    counts = Counter(names.values())
    tried = sorted(classes, key=lambda own: (counts[names[own]] == 1, names[own]))[:MOST_CLASSES]
    keys = np.array([names[own] for own in tried])
    namesakes = (keys[:, None] == keys) & ~np.eye(len(keys), dtype=bool)
    if not (trials := int(namesakes.any(1).sum())):
        return False
    means = np.stack([_mean(classes[own]) for own in tried])
    means -= means.mean(0)
    means /= np.linalg.norm(means, axis=1, keepdims=True).clip(1e-9)
    similarities = means @ means.T
    np.fill_diagonal(similarities, -np.inf)
    hits = int(namesakes[np.arange(len(keys)), similarities.argmax(1)].sum())
    chance = namesakes.sum() / trials / (len(keys) - 1)
    # Two classes that are each other's nearest are one piece of evidence, not two.
    by_chance = bdtrc(hits // 2 - 1, trials // 2, chance)
    return bool(hits >= LEAST_SHARE * trials and by_chance < SIGNIFICANCE)


def _mean(examples: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
    mean = np.stack(examples[:: len(examples) // MOST_EXAMPLES + 1]).mean(0, dtype=np.float32)
    if mean.ndim == 3:
        stride = max(mean.shape[1:]) // 48 + 1
        mean = mean[:, ::stride, ::stride]
    return np.ravel(mean)
