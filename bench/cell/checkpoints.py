"""The whole state of a training in progress, from which it goes on to exactly the same end."""

from pathlib import Path
from time import monotonic

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from torch import Tensor

from kshotbench.bench.store.records import Point
from kshotbench.bench.store.weights import write_tensors
from kshotbench.methods.contract.base import Method

Tensors = dict[str, Tensor]


class Position(BaseModel):
    """How far a training has come."""

    step: int = 0
    seconds: float = 0
    loss: float = 0
    """Summed since the last validation."""
    curve: list[Point] = []
    best_step: int = 0


class Checkpoint:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds, self.saved = path, seconds, monotonic()

    @property
    def due(self) -> bool:
        return monotonic() - self.saved >= self.seconds

    def save(
        self, model: Method, optimizer: torch.optim.Optimizer, best: Tensors, position: Position
    ) -> None:
        parts = {"model": _state(model), "best": best, "random": _generators(model)}
        for name, parameter in model.named_parameters():
            parts[f"optimizer {name}"] = optimizer.state.get(parameter, {})
        flat = {f"{part}/{key}": value for part, own in parts.items() for key, value in own.items()}
        write_tensors(flat, {"position": position.model_dump_json()}, self.path)
        self.saved = monotonic()

    @torch.no_grad()
    def restore(self, model: Method, optimizer: torch.optim.Optimizer) -> tuple[Tensors, Position]:
        """The best weights and the position. Without a whole checkpoint, it is the start."""
        position = position_of(self.path)
        if not position.step:
            return {}, position
        parts: dict[str, Tensors] = {}
        for name, tensor in safetensors.torch.load_file(self.path).items():
            part, _, key = name.partition("/")
            parts.setdefault(part, {})[key] = tensor.clone()
        for key, tensor in _state(model).items():
            tensor.copy_(parts["model"][key])
        for name, parameter in model.named_parameters():
            for key, value in parts.get(f"optimizer {name}", {}).items():
                # The fused optimiser needs its moments laid out in memory as the parameter is.
                like = value.to(parameter.device) if key == "step" else torch.empty_like(parameter)
                optimizer.state[parameter][key] = like.copy_(value)
        for device, state in parts["random"].items():
            (torch.cuda if device == "cuda" else torch).set_rng_state(state)
        return parts.get("best", {}), position


def position_of(path: Path) -> Position:
    try:
        with safe_open(path, "pt") as file:
            return Position.model_validate_json(file.metadata()["position"])
    except (FileNotFoundError, SafetensorError):
        return Position()


def _state(model: Method) -> Tensors:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _generators(model: Method) -> Tensors:
    on_gpu = any(parameter.is_cuda for parameter in model.parameters())
    return {"cpu": torch.get_rng_state()} | ({"cuda": torch.cuda.get_rng_state()} if on_gpu else {})
