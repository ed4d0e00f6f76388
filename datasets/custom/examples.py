"""The inputs of a listing, read in one way whether they are files or are in memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch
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

BATCH = 16


class Examples:
    def __init__(self, listing: Listing) -> None:
        self.tree, self.features = listing.tree, listing.features
        self.names = [item.name for item in listing.items]
        self.arrays = list(map(in_memory.as_array, listing.inputs, self.names))
        """The vectors, or the images if they are not files."""
        self.are_vectors = bool(self.arrays) and in_memory.are_vectors(self.arrays, self.names)

    @cached_property
    def survey(self) -> Survey:
        if self.tree:
            return decoding.survey(self.tree, self.names)
        return Survey.of([image.shape[1:] for image in self.arrays], max(map(len, self.arrays)), [])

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

    def batches(self, how: Preparation, count: int | None = None) -> Iterator[Bytes]:
        """The first `count` images, or all, a few at a time. `how` must give the channels.

        Threads prepare each batch while the caller waits. Working ahead would be slower, as it
        would stall the threads of the caller's model.
        """

        def prepare(row: int) -> Bytes:
            if not self.tree:
                return _prepare(self.arrays[row], how)
            with self.tree.picture(self.names[row]) as image:
                return pictures.prepare(image, how)

        rows = range(len(self.names))[:count]
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            for start in rows[::BATCH]:
                with pictures.without_pillows_limit():
                    batch = list(threads.map(prepare, rows[start : start + BATCH]))
                yield np.stack(batch)


def _prepare(image: NDArray[Any], how: Preparation) -> Bytes:
    planes = image if image.dtype == np.uint8 else depth.to_bytes(image, how.value_range)
    return pictures.prepare(pictures.restore(planes, inverted=False), how)
