"""Encoding each image once in scoring, however many episodes it is in."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kshotbench.bench.cell.protocols import Episodes
from kshotbench.datasets.episodes.render import Renderer
from kshotbench.methods.contract.per_image import Encode, looking_up

MOST_BYTES, MOST_TABLES = 2**29, 4
"""What would need a larger table, or one more, is computed in every episode."""
MOST_NEW = 0.8
"""A table is made if the different images are at most this share of all that are shown."""
ROUNDING = 0.05
"""An image alone must give what it gives among others, to within this share."""


class Known(NamedTuple):
    table: Tensor
    witness: Tensor
    """What the first image gave alone. If that changes, so have the weights."""


class Recall:
    """Tables of what a model's `per_image` functions give for the images of some episodes.

    It knows the tensors that it rendered. Any other, or one that has been changed, is computed.
    """

    def __init__(self, renderer: Renderer, episodes: Callable[[], Iterable[Episodes]]) -> None:
        self.renderer, self.episodes = renderer, episodes
        self.tables: dict[Encode, Known | None] = {}
        self.shown: list[tuple[Tensor, int, Tensor]] = []

    def render(self, places: Tensor) -> Tensor:
        images = self.renderer(places)
        self.shown = [*self.shown[-1:], (images, images._version, places)]
        return images

    def __call__(self, encode: Encode, images: Tensor) -> Tensor:
        ours = (at for own, version, at in self.shown if own is images and version == own._version)
        places = next(ours, None)
        with looking_up(None):
            if places is None or torch.is_grad_enabled():
                return encode(images)
            if encode not in self.tables and len(self.tables) < MOST_TABLES:
                self.tables[encode] = self._table(encode)
            known = self.tables.get(encode)
            if not known or not torch.equal(known.witness, self._first(encode)):
                return encode(images)
        rows = known.table.index_select(0, self.rows[places].flatten())
        return torch.unflatten(rows, 0, places.shape)

    @cached_property
    def uses(self) -> Tensor:
        """How often each of the renderer's images is shown."""
        uses = self.renderer.images.new_zeros(self.renderer.count, dtype=torch.int64)
        for episodes in self.episodes():
            for places in (part.places.flatten() for part in episodes.parts):
                uses.index_add_(0, places, torch.ones_like(places))
        return uses

    @cached_property
    def wanted(self) -> Tensor:
        return self.uses.nonzero().flatten()

    @cached_property
    def rows(self) -> Tensor:
        return (self.uses > 0).cumsum(0) - 1

    def _first(self, encode: Encode) -> Tensor:
        return encode(self.renderer(self.wanted[None, :1]))[0, 0]

    def _table(self, encode: Encode) -> Known | None:
        wanted = self.wanted
        if len(wanted) > MOST_NEW * self.uses.sum():
            return None
        witness = self._first(encode)
        if witness.nbytes * len(wanted) > MOST_BYTES:
            return None
        table = witness.new_empty(len(wanted), *witness.shape)
        size = self.renderer.inputs_at_once
        for rows, places in zip(table.split(size), wanted.split(size), strict=True):
            rows.copy_(encode(self.renderer(places[None]))[0])
        alone, among = witness.float(), table[0].float()
        return Known(table, witness) if (alone - among).norm() <= ROUNDING * alone.norm() else None
