"""The whole state of a training in progress, from which it goes on to exactly the same end."""

import logging
import math
import pickle
import random
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.optim import Optimizer

from kshotbench.bench.cell.python_state import Packed, PythonState, host_generators
from kshotbench.bench.store.records import Point
from kshotbench.bench.store.weights import write_tensors
from kshotbench.methods.contract.base import Method

log = logging.getLogger("kshotbench")

Tensors = dict[str, Tensor]


class Position(BaseModel, ser_json_inf_nan="constants"):
    """How far a training has come."""

    step: int = 0
    seconds: float = 0
    loss: float = 0
    logged: dict[str, tuple[float, float]] = {}
    """These two are summed since the last validation. Each logged sum has its count."""
    curve: list[Point] = []
    best_step: int = 0
    chips: list[str] = []
    """The processors or GPUs that the seconds were spent on."""


class Checkpoint:
    """If a model's state cannot be stored or read back whole, its training starts again instead."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds, self.saved = path, seconds, monotonic()

    @property
    def due(self) -> bool:
        return monotonic() - self.saved >= self.seconds

    def save(self, model: Method, optimizer: Optimizer, best: Tensors, position: Position) -> None:
        try:
            content, tensors = self.python.pack(
                {
                    "model": {name: tensor.detach() for name, tensor in _state(model).items()},
                    "best": best,
                    "optimizer": optimizer.state_dict(),
                    "python": self.python.changes(),
                    "generators": _generators(model),
                }
            )
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            log.warning("If this training is stopped it starts again, because %s.", error)
            self.path.unlink(missing_ok=True)
            self.seconds = math.inf
            return
        flat = {str(index): tensor for index, tensor in enumerate(tensors)}
        flat["structure"] = torch.frombuffer(bytearray(content), dtype=torch.uint8)
        write_tensors(flat, {"position": position.model_dump_json()}, self.path)
        self.saved = monotonic()

    @torch.no_grad()
    def restore(self, model: Method, optimizer: Optimizer) -> tuple[Tensors, Position]:
        """The best weights and the position. Call it before the first step of any training."""
        self.python, position = PythonState(model), position_of(self.path)
        if not position.step:
            return {}, position
        flat = safetensors.torch.load_file(self.path)
        try:
            content = flat.pop("structure").numpy().tobytes()
            tensors = [flat[str(index)].clone() for index in range(len(flat))]
            saved = self.python.unpack(Packed(content, tensors))
        except (KeyError, pickle.UnpicklingError):
            return {}, Position()
        now = _state(model)
        if {k: v.shape for k, v in now.items()} != {k: v.shape for k, v in saved["model"].items()}:
            return {}, Position()
        for name, tensor in now.items():
            tensor.copy_(saved["model"][name])
        _restore_optimizer(optimizer, saved["optimizer"])
        self.python.assign(saved["python"])
        _restore_generators(*saved["generators"])
        return saved["best"], position


def _restore_optimizer(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    for group, old in zip(optimizer.param_groups, saved["param_groups"], strict=True):
        # These belong to the trainer, which sets them as it needs.
        old.update({key: group[key] for key in ("lr", "capturable") if key in group})
    optimizer.load_state_dict(saved)
    for parameter, state in optimizer.state.items():
        for key, value in state.items():
            # A fused optimiser needs its moments laid out in memory as the parameter is.
            if isinstance(value, Tensor) and value.dim() and value.shape == parameter.shape:
                state[key] = torch.empty_like(parameter).copy_(value)


def position_of(path: Path) -> Position:
    try:
        with safe_open(path, "pt") as file:
            return Position.model_validate_json(file.metadata()["position"])
    except (FileNotFoundError, SafetensorError):
        return Position()


def _state(model: Method) -> Tensors:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _generators(model: Method) -> list[Any]:
    on_gpu = any(not parameter.is_cpu for parameter in model.parameters())
    return [*host_generators(), torch.get_device_module().get_rng_state() if on_gpu else None]


def _restore_generators(python: Any, numpy: Any, cpu: Tensor, gpu: Tensor | None) -> None:
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(cpu)
    if gpu is not None:
        torch.get_device_module().set_rng_state(gpu)
