"""What recurrent methods share: every protocol, from two functions on encoded images."""

from typing import Generic, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from kshotbench.methods.contract.base import Method, Task, Training
from kshotbench.methods.layers.encoders import Encoder, encode
from kshotbench.methods.layers.ops import full_precision, lstm_update, narrow, one_hot, tanh, widen
from kshotbench.methods.layers.tied import Tied, product

State = TypeVar("State")
CellName = Literal["lstm", "gru", "feedforward"]

NARROW = 32
"""An LSTM of no more units is all overhead in Python, and is left to torch's."""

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

    def embed(self, images: Tensor) -> Tensor:
        plain = self.config.encoder == "pixels"  # Looking them up would be no faster.
        return self.encoder(images) if plain else encode(self.encoder, images)

    def adapt(self, images: Tensor, labels: Tensor) -> State:
        features = self.embed(images)
        return self.advance(None, features, one_hot(labels, features, self.task.ways))[1]

    def predict(self, state: State, images: Tensor) -> Tensor:
        return self.answer(state, self.embed(images))

    def step(self, state: State | None, images: Tensor, labels: Tensor) -> tuple[Tensor, State]:
        logits, state = self.advance(state, self.encoder(images[:, None]), labels[:, None])
        return logits[:, 0], state

    def sequence(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.advance(None, self.encoder(images), labels)[0]


class Hidden(NamedTuple):
    output: Tensor
    cell: Tensor


class RecurrentLayer(nn.Module):
    """One layer of an LSTM, a GRU or a feed-forward net.

    Every kind is `update(drive + looped h)`. The input's part is computed for all steps at once by
    `drive`, and a state [B,1,H] broadcasts over Q queries, so that neither product is repeated.
    A GRU needs the two parts of its candidate apart, and so has four gates here.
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

    def incoming(self, weight: Tensor) -> Tensor:
        """A weight on an input, with a row for each gate."""
        return pad(weight, (0, 0, 0, self.size)) if self.kind == "gru" else weight

    def looped(self, bias: bool = False) -> Tensor:
        """The weight [G,H] on the last output, or its bias [G,1]."""
        if self.loop is None:
            return self.input.weight.new_zeros(self.size, 1 if bias else self.size)
        rows = self.loop.bias[:, None] if bias else self.loop.weight
        if self.kind == "lstm":
            return rows
        gates, new = rows.split(2 * self.size)
        return torch.cat([gates, torch.zeros_like(new), new])

    def drive(self, inputs: Tensor, labels: Tensor | None = None) -> Tensor:
        """[B,T,:] -> [B,T,G]. The biases go in with the labels, as the weight of a constant."""
        inputs = narrow(inputs)
        weight = self.incoming(self.input.bias[:, None]) + self.looped(bias=True)
        few = torch.ones_like(inputs[..., :1])
        if labels is not None and self.label is not None:
            weight = torch.cat([weight, self.incoming(self.label.weight)], 1)
            few = torch.cat([few, labels.to(few)], -1)
        drive = linear(inputs.flatten(0, 1), self.incoming(self.input.weight))
        drive.addmm_(few.flatten(0, 1), weight.T.to(few))
        return drive.view(*inputs.shape[:2], -1)

    def scan(
        self, inputs: Tensor, labels: Tensor | None = None, state: Hidden | None = None
    ) -> tuple[Tensor, Hidden]:
        """T steps in turn: inputs [B,T,:] -> outputs [B,T,H], the last state"""
        hidden = state or self.start(len(inputs))
        if self.kind == "lstm" and self.size <= NARROW and not self.label and inputs.is_cpu:
            return self._library_scan(inputs, hidden)
        loop = Tied(self.drive(inputs, labels), self.looped())
        outputs: list[Tensor] = []
        with full_precision(inputs):
            for gates in loop.bases:
                loop.inputs.append(hidden.output.detach())
                if state or outputs:
                    gates = product(gates, hidden.output, loop.weight)
                hidden = update(self.kind, gates, hidden)
                outputs.append(hidden.output)
        return torch.cat(outputs, 1), hidden

    def _library_scan(self, inputs: Tensor, state: Hidden) -> tuple[Tensor, Hidden]:
        assert self.loop
        weights = [self.input.weight, self.loop.weight, self.input.bias, self.loop.bias]
        start = [part.transpose(0, 1) for part in state]
        plain = (True, 1, 0.0, self.training, False, True)  # One layer, with the batch first.
        with full_precision(inputs):
            outputs, *last = torch.lstm(widen(inputs), start, weights, *plain)
        return outputs, Hidden(*(part.transpose(0, 1) for part in last))

    def forward(self, inputs: Tensor, state: Hidden) -> Hidden:
        """One step for each of the inputs [B,Q,:], without labels."""
        return update(self.kind, self.drive(inputs) + linear(state.output, self.looped()), state)


def update(kind: CellName, gates: Tensor, state: Hidden) -> Hidden:
    if kind == "lstm":
        return Hidden(*lstm_update(gates, state.cell))
    if kind == "feedforward":
        return Hidden(tanh(widen(gates)), state.cell)
    reset, keep, new, looped = widen(gates).chunk(4, -1)
    new = tanh(new + reset.sigmoid() * looped)
    return Hidden(new + keep.sigmoid() * (state.output - new), state.cell)
