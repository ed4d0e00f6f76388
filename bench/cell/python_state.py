"""The state that Python keeps for a model, which the replay of a graph would leave behind."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from types import FunctionType, ModuleType

import numpy as np
import torch
from torch import Tensor, nn


class _Snapshot(pickle.Pickler):
    """All that a model holds, the numbers beside its classes, and the host's generators.

    A tensor counts by its identity, because a graph does repeat what is done to it in place.
    """

    def __init__(self, model: nn.Module) -> None:
        self.bytes = BytesIO()
        self.kept: list[object] = []
        """While these live, no other object has their identity."""
        super().__init__(self.bytes)
        classes = [type(module) for module in model.modules()]
        scopes = map(vars, [*classes, *(sys.modules.get(own.__module__, own) for own in classes)])
        numbers = [x for scope in scopes for x in scope.values() if type(x) in (bool, int, float)]
        generators = [random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()]
        self.dump([model, numbers, generators])

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Tensor | type | FunctionType | ModuleType):
            return None
        self.kept.append(value)
        return id(value)


@contextmanager
def unchanged(model: nn.Module) -> Iterator[None]:
    before = _Snapshot(model)
    yield
    if _Snapshot(model).bytes.getvalue() != before.bytes.getvalue():
        raise RuntimeError("a step changes what Python keeps, such as a counter or a generator")
