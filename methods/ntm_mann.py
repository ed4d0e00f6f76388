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

from kshotbench.methods.base import Task, Training
from kshotbench.methods.memory import Lrua, Memory, Ntm
from kshotbench.methods.ops import full_precision, widen
from kshotbench.methods.recurrent import SANTORO, Cell, CellName, Hidden, Recurrent
from kshotbench.methods.registry import Values, register
from kshotbench.methods.traces import note, tracing


class State(NamedTuple):
    memory: Memory
    hidden: Hidden
    reads: Tensor
    """The last step's reads, [B,1,H*W]."""
    keys: Tensor
    """The last step's keys, [B,1,H,W]."""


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
        controller: CellName = "lstm"
        hidden: PositiveInt = 64
        rows: PositiveInt = 128
        width: PositiveInt = 80
        heads: PositiveInt = 1
        usage_decay: Annotated[float, Field(ge=0, le=1)] = 0.99
        wiring: Literal["bound", "paper"] = "bound"
        """Whether labels are bound to keys through direct paths, or the key is written as it is."""

        @model_validator(mode="after")
        def _a_row_for_each_head(self) -> Self:
            if self.rows < self.heads:
                raise ValueError("rows must be at least heads")
            return self

    config: Config

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.bound = config.wiring == "bound"
        heads, width, labels = config.heads, config.width, task.label_size
        size = (config.rows, width, heads, config.usage_decay)
        self.addressing = Ntm(*size) if config.addressing == "ntm" else Lrua(*size, not self.bound)
        self.controller = Cell(config.controller, self.encoder.size, labels, config.hidden)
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
        drives, direct_keys = self._project(features, labels)
        values = self._by_head(self.direct_value(labels)) if self.bound else direct_keys
        labelled = labels.amax(-1)[..., None, None]
        state = state or self._start(drives)
        outputs = []
        with full_precision(features):
            steps = (part.split(1, dim=1) for part in (drives, direct_keys, values, labelled))
            for drive, direct_key, direct_value, given in zip(*steps, strict=True):
                hidden, keys, read, value, write = self._control(state, drive, direct_key)
                vectors = keys
                if self.bound:
                    owner = state.keys if self.task.protocol == "online" else keys
                    vectors = (owner + value + direct_value) * given
                memory = self.addressing.write(state.memory, vectors[:, 0], write[:, 0])
                weights, reads = self._read(memory, keys, read)
                memory = self.addressing.after_read(memory, weights[:, 0])
                state = State(memory, hidden, reads, keys)
                if tracing():
                    _trace(memory)
                outputs.append(torch.cat([hidden.output, reads], -1))
            return self.readout(torch.cat(outputs, 1)), state

    def answer(self, state: State, features: Tensor) -> Tensor:
        drives, direct_keys = self._project(features, None)
        with full_precision(features):
            hidden, keys, read, _, _ = self._control(state, drives, direct_keys)
            _, reads = self._read(state.memory, keys, read)
            logits: Tensor = self.readout(torch.cat([hidden.output, reads], -1))
        return logits

    def _start(self, like: Tensor) -> State:
        keys = like.new_zeros(len(like), 1, self.config.heads, self.config.width)
        hidden = self.controller.start(len(like))
        return State(self.addressing.empty(like), hidden, keys.flatten(2), keys)

    def _by_head(self, values: Tensor) -> Tensor:
        return torch.unflatten(widen(values), -1, (self.config.heads, -1))

    def _project(self, features: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        """What does not depend on the state: the controller's input and the keys' direct part."""
        drives = widen(self.controller.drive(features, labels))
        if not self.bound:
            return drives, drives.new_zeros(*drives.shape[:2], 1, 1)
        return drives, self._by_head(self.direct_key(features))

    def _control(
        self, state: State, drive: Tensor, direct_key: Tensor
    ) -> tuple[Hidden, Tensor, Tensor, Tensor, Tensor]:
        hidden = self.controller(drive + self.feedback(state.reads), state.hidden)
        keys, read, value, write = self._by_head(self.emit(hidden.output)).split(self.sizes, -1)
        return hidden, keys + direct_key, read, value, write

    def _read(self, memory: Memory, keys: Tensor, controls: Tensor) -> tuple[Tensor, Tensor]:
        """The weights [B,Q,H,R] and what they read, [B,Q,H*W]."""
        weights = self.addressing.locate(memory, keys, controls)
        return weights, (weights.flatten(1, 2) @ memory.rows).view(*keys.shape[:2], -1)


def _trace(memory: Memory) -> None:
    note("write weights", memory.written[0].mean(0), "step", "memory row")
    note("read weights", memory.read[0].mean(0), "step", "memory row")
    note("usage", memory.usage[0], "step", "memory row")
