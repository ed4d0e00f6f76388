"""Encoding each image once in scoring, however many episodes it is in."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import torch
from torch import Tensor

from kshotbench.bench.protocols import Episodes
from kshotbench.datasets.render import Renderer
from kshotbench.methods.per_image import Encode, looking_up

MOST_BYTES = 2**29
"""Of one table. What would need more is computed in every episode."""
MOST_NEW = 0.8
"""A table is made if the different images are at most this share of all that are shown."""
PIXELS_AT_ONCE = {"cpu": 128 * 28 * 28, "cuda": 20_000 * 28 * 28}


class Recall:
    """Tables of what a model's `per_image` functions give for the images of some episodes.

    It knows the tensors that it rendered. Any other, or one that has been changed, is computed.
    """

    def __init__(self, renderer: Renderer, episodes: Callable[[], Iterable[Episodes]]) -> None:
        self.renderer, self.episodes = renderer, episodes
        self.tables: dict[Encode, Tensor | None] = {}
        self.shown: list[tuple[Tensor, int, Tensor]] = []

    def render(self, places: Tensor, warps: Tensor | None) -> Tensor:
        images = self.renderer(places, warps)
        if warps is None:
            self.shown = [*self.shown[-1:], (images, images._version, places)]
        return images

    def __call__(self, encode: Encode, images: Tensor) -> Tensor:
        for own, version, places in self.shown:
            if own is images and version == images._version and not torch.is_grad_enabled():
                if encode not in self.tables:
                    self.tables[encode] = self._table(encode)
                if (table := self.tables[encode]) is not None:
                    rows = table.index_select(0, self.rows[places].flatten())
                    return torch.unflatten(rows, 0, places.shape)
        return encode(images)

    @cached_property
    def uses(self) -> Tensor:
        """How often each of the renderer's images is shown."""
        uses = self.renderer.images.new_zeros(len(self.renderer.images), dtype=torch.int64)
        for episodes in self.episodes():
            for places in (part.places.flatten() for part in episodes.parts):
                uses.index_add_(0, places, torch.ones_like(places))
        return uses

    @cached_property
    def rows(self) -> Tensor:
        return (self.uses > 0).cumsum(0) - 1

    def _table(self, encode: Encode) -> Tensor | None:
        wanted, table = self.uses.nonzero().flatten(), None
        if len(wanted) > MOST_NEW * self.uses.sum():
            return None
        size = PIXELS_AT_ONCE[wanted.device.type] // math.prod(self.renderer.shape[1:]) or 1
        with looking_up(None):
            for start in range(0, len(wanted), size):
                values = encode(self.renderer(wanted[None, start : start + size]))[0]
                if table is None:
                    if values[0].nbytes * len(wanted) > MOST_BYTES:
                        return None
                    table = values.new_empty(len(wanted), *values.shape[1:])
                table[start : start + size] = values
        return table
