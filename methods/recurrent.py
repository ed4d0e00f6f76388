"""What recurrent methods share: every protocol, from two functions on encoded images."""

from typing import Generic, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from kshotbench.methods.base import Method, Task, Training
from kshotbench.methods.encoders import Encoder
from kshotbench.methods.ops import lstm_update, one_hot, tanh, widen

State = TypeVar("State")
CellName = Literal["lstm", "gru", "feedforward"]

SANTORO = {
    "encoder": "pixels",
    "batch": 16,
    "steps": 6250,
    "lr": 1e-3,
    "beta2": 0.999,
    "schedule": "constant",
}
"""The 100,000 episodes of Santoro et al. 2016, with the optimiser of its public ports."""


class Recurrent(Method, Generic[State]):
    def __init__(self, task: Task, config: Training) -> None:
        super().__init__(task, config)
        self.encoder = Encoder(task, config)

    def advance(
        self, state: State | None, features: Tensor, labels: Tensor
    ) -> tuple[Tensor, State]:
        """T steps in turn: features [B,T,F], labels [B,T,L] -> logits [B,T,L], the last state"""
        raise NotImplementedError

    def answer(self, state: State, features: Tensor) -> Tensor:
        """One unlabelled step for each query, from the same state: [B,Q,F] -> logits [B,Q,L]"""
        raise NotImplementedError

    def adapt(self, images: Tensor, labels: Tensor) -> State:
        features = self.encoder(images)
        return self.advance(None, features, one_hot(labels, features, self.task.ways))[1]

    def predict(self, state: State, images: Tensor) -> Tensor:
        return self.answer(state, self.encoder(images))

    def step(self, state: State | None, images: Tensor, labels: Tensor) -> tuple[Tensor, State]:
        logits, state = self.advance(state, self.encoder(images[:, None]), labels[:, None])
        return logits[:, 0], state

    def sequence(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.advance(None, self.encoder(images), labels)[0]


class Hidden(NamedTuple):
    output: Tensor
    cell: Tensor


class Cell(nn.Module):
    """One layer of an LSTM, a GRU or a feed-forward net.

    Its input is projected for all steps at once by `drive`, and a state [B,1,H] broadcasts over
    Q queries, so that neither product is repeated.
    """

    def __init__(self, kind: CellName, inputs: int, labels: int, size: int) -> None:
        super().__init__()
        self.kind, self.size = kind, size
        gates = size * {"lstm": 4, "gru": 3, "feedforward": 1}[kind]
        self.input = nn.Linear(inputs, gates)
        self.label = nn.Linear(labels, gates, bias=False) if labels else None
        self.loop = nn.Linear(size, gates) if kind != "feedforward" else None
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(size**-0.5), size**-0.5)

    def start(self, batch: int) -> Hidden:
        zeros = self.input.weight.new_zeros(batch, 1, self.size)
        return Hidden(zeros, zeros)

    def drive(self, inputs: Tensor, labels: Tensor | None) -> Tensor:
        drive: Tensor = self.input(inputs)
        return drive if labels is None or self.label is None else drive + self.label(labels)

    def scan(
        self, inputs: Tensor, labels: Tensor | None = None, state: Hidden | None = None
    ) -> tuple[Tensor, Hidden]:
        """T steps in turn: inputs [B,T,:] -> outputs [B,T,H], the last state"""
        hidden, outputs = state or self.start(len(inputs)), []
        for drive in self.drive(inputs, labels).split(1, dim=1):
            hidden = self(drive, hidden)
            outputs.append(hidden.output)
        return torch.cat(outputs, 1), hidden

    def forward(self, drive: Tensor, state: Hidden) -> Hidden:
        if self.loop is None:
            return Hidden(tanh(widen(drive)), state.cell)
        loop = self.loop(state.output)
        if self.kind == "lstm":
            return Hidden(*lstm_update(drive + loop, state.cell))
        (reset, keep, new), (reset_h, keep_h, new_h) = (
            widen(x).chunk(3, -1) for x in (drive, loop)
        )
        new = tanh(new + (reset + reset_h).sigmoid() * new_h)
        return Hidden(new + (keep + keep_h).sigmoid() * (state.output - new), state.cell)
