"""Choosing the statistics of batch norm for one call of a module, without changing the module."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm
from torch.overrides import TorchFunctionMode

from kshotbench.methods.layers.ops import widen

Moments = tuple[Tensor, Tensor]
"""The mean and the variance of each channel."""
Source = Literal["running", "batch", "measure"]
"""The layers' running statistics, those of the batch in hand, or those and a record of them."""
Statistics = Source | list[Any]
"""Where batch norm takes its statistics from, or those that an earlier call measured."""


class NormalisingWith(TorchFunctionMode):
    """A context in which the batch norm layers of `modules` use these statistics.

    A list is what `measured` held after an earlier call, and gradients flow through it. The
    layers' running statistics are never updated.
    """

    def __init__(self, statistics: Source | list[Moments], modules: Iterable[nn.Module]) -> None:
        super().__init__()
        self.statistics = statistics
        self.buffers = {buffer for module in modules for buffer in module.buffers()}
        self.measured: list[Moments] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # A layer is known by its running mean. One that keeps none always counts.
        if func is batch_norm and (args[1] is None or args[1] in self.buffers):
            func = self._normalise
        return func(*args, **kwargs or {})

    def _normalise(
        self,
        inputs: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
        **_: object,
    ) -> Tensor:
        if self.statistics == "running" and running_mean is not None:
            return batch_norm(inputs, running_mean, running_var, weight, bias, eps=eps)
        several = inputs.numel() > inputs.shape[1]  # torch refuses a batch of one value.
        if self.statistics in ("running", "batch") and several:
            return batch_norm(inputs, None, None, weight, bias, training=True, eps=eps)
        values = widen(inputs).movedim(1, -1)
        if isinstance(self.statistics, list):
            mean, variance = self.statistics[len(self.measured)]
        else:
            variance, mean = torch.var_mean(values.flatten(0, -2), dim=0, correction=0)
        self.measured.append((mean, variance))
        gain = (variance + eps).rsqrt() * (1 if weight is None else weight)
        outputs = (values - mean) * gain + (0 if bias is None else bias)
        return outputs.movedim(-1, 1).to(inputs.dtype)
