"""How much an accuracy would vary if each class had as many other images.

Episodes reuse the same images, so more episodes do not average this out. An image moves the
accuracy in two ways: it is easy or hard as a query, and it helps or misleads as an example. The sum
of the two is its influence, and the variance is the sum of the squared influences (the
infinitesimal jackknife; Efron 2014).
"""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]


def variance_over_images(
    examples: Indices, queries: Indices, correct: NDArray[np.bool_], sample_of: Indices
) -> float:
    """The variance of the share of `correct` [E,Q].

    `examples` [E,S] and `queries` [E,Q] number the images of each episode. `sample_of` gives for
    each image the sample that it was drawn in, such as its class.
    """
    episodes, asked = correct.shape
    sizes = np.bincount(sample_of)
    as_query = _centred(correct.astype(float), sample_of[queries]) / asked
    # What the episode scored beyond what its queries usually do is the examples' work.
    surplus = _centred(correct.astype(float), queries).mean(1, keepdims=True)
    as_example = _centred(np.broadcast_to(surplus, examples.shape), sample_of[examples])
    # An example is compared with its class's other examples, which it is often drawn beside.
    shots = (sample_of[examples[0]] == sample_of[examples[0, 0]]).sum()
    as_example *= ((sizes - 1) / np.maximum(sizes - shots, 1))[sample_of[examples]]

    images = np.hstack([examples, queries]).ravel()
    effects = np.hstack([as_example, as_query]).ravel()
    sums, squares = (np.bincount(images, own, len(sample_of)) for own in (effects, effects**2))
    # Products of different episodes estimate a squared influence without the episodes' own noise.
    squared_influences = (sums**2 - squares) / (episodes * (episodes - 1))
    variance = max(0.0, squared_influences @ (sizes / np.maximum(sizes - 1, 1))[sample_of])
    # A few images that are all easy do not show that no hard ones exist. As in Agresti and Coull's
    # interval, two more failures are allowed for.
    tested = sizes[np.unique(sample_of[queries])].sum()
    return float(variance + 2 / (tested + 4) ** 2)


def _centred(values: Floats, groups: Indices) -> Floats:
    """Each value less the mean of its group."""
    flat = groups.ravel()
    means = np.bincount(flat, values.ravel()) / np.maximum(np.bincount(flat), 1)
    centred: Floats = values - means[groups]
    return centred
