"""The inputs of a listing, read in one way whether they are files or are in memory."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kshotbench.datasets.bank import Bytes
from kshotbench.datasets.custom import in_memory
from kshotbench.datasets.custom.listing import Listing
from kshotbench.datasets.custom.names import some
from kshotbench.datasets.io import decoding, depth, pictures
from kshotbench.datasets.io.decoding import Survey
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.io.sources import printable
from kshotbench.errors import InputError


class Examples:
    def __init__(self, listing: Listing) -> None:
        self.tree, self.features = listing.tree, listing.features
        self.names = [item.name for item in listing.items]
        self.arrays = list(map(in_memory.as_array, listing.inputs, self.names))
        """The vectors, or the images if they are not files."""
        self.are_vectors = not self.tree and in_memory.are_vectors(self.arrays, self.names)

    @cached_property
    def survey(self) -> Survey:
        if self.tree:
            return decoding.survey(self.tree, self.names)
        side = decoding.usual_side([min(image.shape[1:]) for image in self.arrays])
        return Survey(side, max(map(len, self.arrays)), deep=[], pixels=0)

    @property
    def shown_names(self) -> list[str]:
        """Each example's path, or else its place."""
        return list(map(self.tree.describe if self.tree else printable, self.names))

    @cached_property
    def deep_samples(self) -> list[depth.Values]:
        """A sample of the values of each image of more than 8 bits."""
        if self.tree:
            return decoding.sample_deep(self.tree, self.survey.deep)
        return [depth.sample(image) for image in self.arrays if image.dtype != np.uint8]

    @property
    def value_range(self) -> depth.Range | None:
        return depth.choose_range(self.deep_samples)

    def vectors(self, features: list[str]) -> list[NDArray[Any]]:
        """With their columns in the order of `features`, if both are known by their titles."""
        if not features or not self.features or features == self.features:
            return self.arrays
        if missing := [title for title in features if title not in self.features]:
            raise InputError(f"{self.names[0]} lacks the columns {some(missing)}.")
        order = [self.features.index(title) for title in features]
        return [vector[order] for vector in self.arrays]

    def prepared(self, how: Preparation) -> list[Bytes]:
        if self.tree:
            return decoding.decode(self.tree, self.names, how)
        return [_prepare(image, how) for image in self.arrays]


def _prepare(image: NDArray[Any], how: Preparation) -> Bytes:
    planes = image if image.dtype == np.uint8 else depth.to_bytes(image, how.value_range)
    return pictures.prepare(pictures.restore(planes, inverted=False), how)
