"""One layer of an LSTM, a GRU or a feed-forward net, with a weight of its own for the labels."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from kshotbench.methods.layers.ops import full_precision, lstm_update, narrow, tanh, widen
from kshotbench.methods.layers.tied import Tied

CellName = Literal["lstm", "gru", "feedforward"]

FEW_UNITS = 32
"""An LSTM of no more units gains nothing from bfloat16."""


class Hidden(NamedTuple):
    output: Tensor
    cell: Tensor


class RecurrentLayer(nn.Module):
    """Every kind of layer is h_t = update(drive(x_t, y_t) + W h_(t-1)).

    The input's part, `drive`, is computed for all steps at once, and a state [B,1,H] broadcasts
    over Q queries. A GRU needs the two parts of its candidate apart, and so has four gates here.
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

    def input_rows(self, weight: Tensor) -> Tensor:
        """A weight on an input, with a row for each gate."""
        return pad(weight, (0, 0, 0, self.size)) if self.kind == "gru" else weight

    def recurrent_rows(self, bias: bool = False) -> Tensor:
        """The weight W [G,H] on the last output, or its bias [G,1]."""
        if self.loop is None:
            return self.input.weight.new_zeros(self.size, 1 if bias else self.size)
        rows = self.loop.bias[:, None] if bias else self.loop.weight
        if self.kind == "lstm":
            return rows
        gates, candidate = rows.split(2 * self.size)
        return torch.cat([gates, torch.zeros_like(candidate), candidate])

    def drive(self, inputs: Tensor, labels: Tensor | None = None) -> Tensor:
        """[B,T,:] -> [B,T,G]. The biases go in with the labels, as the weight of a constant."""
        inputs = narrow(inputs)
        weight = self.input_rows(self.input.bias[:, None]) + self.recurrent_rows(bias=True)
        extra = torch.ones_like(inputs[..., :1])
        if labels is not None and self.label is not None:
            weight = torch.cat([weight, self.input_rows(self.label.weight)], 1)
            extra = torch.cat([extra, labels.to(extra)], -1)
        drive = linear(inputs.flatten(0, 1), self.input_rows(self.input.weight))
        drive.addmm_(extra.flatten(0, 1), weight.T.to(extra))
        return drive.view(*inputs.shape[:2], -1)

    def update(self, gates: Tensor, state: Hidden) -> Hidden:
        """The next state, from the gates' pre-activations."""
        if self.kind == "lstm":
            return Hidden(*lstm_update(gates, state.cell))
        if self.kind == "feedforward":
            return Hidden(tanh(widen(gates)), state.cell)
        reset, keep, from_input, from_state = widen(gates).chunk(4, -1)
        candidate = tanh(from_input + reset.sigmoid() * from_state)
        return Hidden(candidate + keep.sigmoid() * (state.output - candidate), state.cell)

    def forward(self, inputs: Tensor, state: Hidden) -> Hidden:
        """One step for each of the inputs [B,Q,:], without labels, all from the same state."""
        return self.update(self.drive(inputs) + linear(state.output, self.recurrent_rows()), state)

    def scan(
        self, inputs: Tensor, labels: Tensor | None = None, state: Hidden | None = None
    ) -> tuple[Tensor, Hidden]:
        """T steps in turn: inputs [B,T,:] -> outputs [B,T,H], the last state"""
        state = state or self.start(len(inputs))
        if self._suits_torch_lstm(inputs):
            with full_precision(inputs):
                return self._torch_lstm(inputs, labels, state)
        gates, outputs = Tied(self.drive(inputs, labels), self.recurrent_rows()), [state.output]
        with full_precision(inputs):
            for step in gates.steps:
                state = self.update(step(state.output), state)
                outputs.append(state.output)
        gates.applied_to(outputs[:-1])
        return torch.cat(outputs[1:], 1), state

    def _suits_torch_lstm(self, inputs: Tensor) -> bool:
        """torch's own LSTM is faster than a loop, but only several steps repay setting it up.

        On a GPU it wants its weights in one buffer, and it cannot pair bfloat16 products with a
        float32 state.
        """
        if self.kind != "lstm" or not inputs.is_cpu or inputs.shape[1] == 1:
            return False
        return self.size <= FEW_UNITS or not torch.is_autocast_enabled("cpu")

    def _torch_lstm(
        self, inputs: Tensor, labels: Tensor | None, state: Hidden
    ) -> tuple[Tensor, Hidden]:
        """What nn.LSTM runs, on this layer's weights."""
        assert self.loop
        inputs, weight = widen(inputs), self.input.weight
        if labels is not None and self.label is not None:
            inputs = torch.cat([inputs, labels.to(inputs)], -1)
            weight = torch.cat([weight, self.label.weight], 1)
        outputs, *last = torch.lstm(
            inputs,
            [part.transpose(0, 1) for part in state],
            [weight, self.loop.weight, self.input.bias, self.loop.bias],
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=self.training,
            bidirectional=False,
            batch_first=True,
        )
        return outputs, Hidden(*(part.transpose(0, 1) for part in last))
