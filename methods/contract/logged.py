"""The numbers that a method logs in training, summed without waiting for the device."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

import torch
from torch import Tensor

from kshotbench.methods.contract.context import holding


class Totals:
    """The sum and the count of each name. They change in place, so a CUDA graph can add to them."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.tensors: dict[str, Tensor] = {}

    def collecting(self) -> AbstractContextManager[object]:
        return holding(_TOTALS, self)

    def add(self, name: str, value: Tensor | float) -> None:
        if name not in self.tensors:
            widest = torch.float32 if self.device.type == "mps" else torch.float64
            self.tensors[name] = torch.zeros(2, dtype=widest, device=self.device)
        total, count = self.tensors[name]
        total.add_(value.detach().float().mean() if isinstance(value, Tensor) else value)
        count.add_(1)

    def move_to(self, sums: dict[str, tuple[float, float]]) -> None:
        """Add the totals to `sums`, and start again from zero."""
        for name, tensor in self.tensors.items():
            (total, count), before = tensor.tolist(), sums.get(name, (0, 0))
            if count:
                sums[name] = before[0] + total, before[1] + count
            tensor.zero_()


_TOTALS: ContextVar[Totals | None] = ContextVar("totals", default=None)


def add(name: str, value: Tensor | float) -> None:
    if totals := _TOTALS.get():
        totals.add(name, value)
