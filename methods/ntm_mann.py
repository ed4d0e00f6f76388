"""The memory-augmented network of Santoro et al. 2016, "Meta-Learning with Memory-Augmented
Neural Networks": a controller that writes to an external memory and reads from it.

    h_t = LSTM([f(x_t), y, r_(t-1)], h_(t-1))
    k_t = W_k h_t + D_k f(x_t)                    a key for each head
    write k + W_v h_t + D_v y                     k is the key of the image that y belongs to
    r_t = sum_i softmax_i(beta cos(k_t, M[i])) M[i]
    logits_t = W [h_t, r_t]

The addressing equations are in `memory.py`. The paper feeds pixels, has no direct paths D and no
key strength beta, and writes k_t itself (`wiring = "paper"`).
"""

from typing import Annotated, Literal, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import pad

from kshotbench.methods.contract.base import Task, Training
from kshotbench.methods.contract.fusing import fused
from kshotbench.methods.contract.registry import Values, register
from kshotbench.methods.contract.search import Between
from kshotbench.methods.contract.traces import note, tracing
from kshotbench.methods.families.recurrent import (
    SANTORO,
    CellName,
    Hidden,
    Recurrent,
    RecurrentLayer,
    update,
)
from kshotbench.methods.layers.memory import Lrua, Memory, Ntm
from kshotbench.methods.layers.ops import full_precision, widen
from kshotbench.methods.layers.tied import Tied, product


class State(NamedTuple):
    memory: Memory
    hidden: Hidden
    output: Tensor
    """The controller's output and the reads side by side, [B,1,:]."""
    keys: Tensor
    """The last step's keys, [B,1,H,W]."""


Parts = tuple[Tensor, Tensor, Tensor, Tensor]
"""The controller's drive and its weight on the state, then the same two for the heads."""

PAPER = {**SANTORO, "wiring": "paper", "hidden": 200, "rows": 128, "width": 40, "heads": 4}


def recipe(task: Task) -> Values:
    """A row for everything that an episode writes, and some to spare."""
    steps = task.length or task.ways * (task.shots + 1)
    return {"rows": 16 * (steps // 16 + 1)}


@register(
    "ntm-mann",
    recipe,
    variants={
        "paper": PAPER,
        "pixels": {"encoder": "pixels"},
        "feedforward": {"controller": "feedforward"},
        "ntm": {"addressing": "ntm"},
        "ntm-feedforward": {"addressing": "ntm", "controller": "feedforward"},
    },
)
class NtmMann(Recurrent[State]):
    class Config(Training):
        addressing: Literal["lrua", "ntm"] = "lrua"
        """Whether writes go to the least recently used rows, or as in a Neural Turing Machine."""
        controller: CellName = "lstm"
        """The kind of layer that controls the memory."""
        hidden: PositiveInt = 64
        """Units in the controller."""
        rows: PositiveInt = 128
        """Rows in the memory."""
        width: PositiveInt = 80
        """Numbers in each row of the memory."""
        heads: PositiveInt = 1
        """How many heads read and write at each step."""
        usage_decay: Annotated[float, Field(ge=0, le=1), Between(0.9, 1)] = 0.99
        """The share of a row's usage that is left after each step."""
        wiring: Literal["bound", "paper"] = "bound"
        """Whether labels are bound to keys through direct paths, or the key is written as it is."""

        @model_validator(mode="after")
        def _a_row_for_each_head(self) -> Self:
            if self.rows < self.heads:
                raise ValueError("rows must be at least heads")
            return self

        def ignored(self, task: Task) -> dict[str, str]:
            reasons = super().ignored(task)
            if self.addressing == "ntm":
                reasons["usage_decay"] = "ntm addressing does not choose rows by their usage"
            return reasons

    config: Config
    graph_safe = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.bound = config.wiring == "bound"
        heads, width, labels = config.heads, config.width, task.label_size
        size = (config.rows, width, heads, config.usage_decay)
        self.addressing = Ntm(*size) if config.addressing == "ntm" else Lrua(*size, not self.bound)
        self.controller = RecurrentLayer(
            config.controller, self.encoder.size, labels, config.hidden
        )
        self.feedback = nn.Linear(heads * width, self.controller.input.out_features, bias=False)
        # Each head gets a key, read controls, a value and write controls from the controller.
        read, write = self.addressing.read_start, self.addressing.write_start
        self.sizes = [width, len(read), width * self.bound, len(write)]
        self.emit = nn.Linear(config.hidden, heads * sum(self.sizes))
        self.readout = nn.Linear(config.hidden + heads * width, labels)
        starts = [*[0] * width, *read, *[0] * self.sizes[2], *write] * heads
        with torch.no_grad():
            self.emit.bias.add_(torch.tensor(starts))
        if self.bound:
            self.direct_key = nn.Linear(self.encoder.size, heads * width)
            self.direct_value = nn.Linear(labels, heads * width, bias=False)
            self._start_bound()

    @torch.no_grad()
    def _start_bound(self) -> None:
        """Start with keys and labels in columns of their own, and a readout of the labels' columns.

        The controller starts quiet, so that it does not drown the direct paths.
        """
        heads, width, labels = self.config.heads, self.config.width, self.task.label_size
        columns = min(labels, width // 2)
        code = nn.init.orthogonal_(torch.empty(columns, labels))
        length = 0.5 if self.task.strings else 1
        self.emit.weight *= 0.1
        self.feedback.weight *= 0.1
        key = self.direct_key.weight.view(heads, width, -1)
        key.copy_(2 * (key - key.mean(-1, keepdim=True)))[:, :columns] = 0
        self.direct_key.bias.zero_()
        self.direct_value.weight.zero_().view(heads, width, -1)[:, :columns] = code * length
        decode = self.readout.weight.zero_()[:, self.config.hidden :].view(labels, heads, width)
        decode[..., :columns] = code.T[:, None] * 6 / (length * heads)

    def capacity(self) -> float:
        return self.config.rows // self.config.heads

    def advance(
        self, state: State | None, features: Tensor, labels: Tensor
    ) -> tuple[Tensor, State]:
        loop = Tied(self.controller.drive(features, labels), self._looped())
        emit = Tied(self._direct(features, labels), self.emit.weight)
        labelled = widen(labels).amax(-1)[..., None, None].split(1, dim=1)
        state, outputs = state or self._start(len(features)), []
        with full_precision(features):
            for drive, direct, given in zip(loop.bases, emit.bases, labelled, strict=True):
                loop.inputs.append(state.output.detach())
                state = self._step(state, (drive, loop.weight, direct, emit.weight), given)
                emit.inputs.append(state.hidden.output.detach())
                outputs.append(state.output)
                if tracing():
                    _trace(state.memory)
            return self.readout(torch.cat(outputs, 1)), state

    def answer(self, state: State, features: Tensor) -> Tensor:
        drives, direct = self.controller.drive(features), self._direct(features, None)
        hidden, keys, read, _, _ = self._control(
            state, (drives, self._looped(), direct, self.emit.weight)
        )
        with full_precision(features):
            logits: Tensor = self.readout(self._read(state.memory, hidden, keys, read)[1])
        return logits

    @fused
    def _step(self, state: State, parts: Parts, given: Tensor) -> State:
        hidden, keys, read, value, write = self._control(state, parts)
        vectors = keys
        if self.bound:
            vectors = ((state.keys if self.task.protocol == "online" else keys) + value) * given
        memory = self.addressing.write(state.memory, vectors.squeeze(1), write.squeeze(1))
        weights, output = self._read(memory, hidden, keys, read)
        return State(self.addressing.after_read(memory, weights.squeeze(1)), hidden, output, keys)

    def _start(self, batch: int) -> State:
        hidden = self.controller.start(batch)
        keys = hidden.output.new_zeros(batch, 1, self.config.heads, self.config.width)
        output = torch.cat([hidden.output, keys.flatten(2)], -1)
        return State(self.addressing.empty(keys), hidden, output, keys)

    def _looped(self) -> Tensor:
        controller = self.controller
        return torch.cat([controller.looped(), controller.incoming(self.feedback.weight)], 1)

    def _direct(self, features: Tensor, labels: Tensor | None) -> Tensor:
        """What the heads get that does not come from the controller, [B,T,:]."""
        total = self.emit.bias.expand(*features.shape[:2], -1)
        if not self.bound:
            return total
        paths = [(self.direct_key(features), 0)]
        if labels is not None:
            paths.append((self.direct_value(labels), sum(self.sizes[:2])))
        for values, start in paths:
            after = sum(self.sizes) - start - self.config.width
            total = total + pad(self._by_head(values), (start, after)).flatten(2)
        return total

    def _by_head(self, values: Tensor) -> Tensor:
        return torch.unflatten(widen(values), -1, (self.config.heads, -1))

    def _control(self, state: State, parts: Parts) -> tuple[Hidden, Tensor, Tensor, Tensor, Tensor]:
        drive, looped, direct, emit = parts
        hidden = update(self.controller.kind, product(drive, state.output, looped), state.hidden)
        controls = self._by_head(product(direct, hidden.output, emit))
        keys, read, value, write = controls.split(self.sizes, -1)
        return hidden, keys, read, value, write

    def _read(
        self, memory: Memory, hidden: Hidden, keys: Tensor, controls: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The weights [B,Q,H,R], and the controller's output beside what they read."""
        weights = self.addressing.locate(memory, keys, controls)
        reads = weights.flatten(1, 2).bmm(memory.rows).view(*keys.shape[:2], -1)
        return weights, torch.cat([hidden.output.expand(*keys.shape[:2], -1), reads], -1)


def _trace(memory: Memory) -> None:
    note("write weights", memory.written[0].mean(0), "step", "memory row")
    note("read weights", memory.read[0].mean(0), "step", "memory row")
    note("usage", memory.usage[0], "step", "memory row")
