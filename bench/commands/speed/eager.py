"""The built-in models as plain PyTorch would have them: torch's own layers, and nothing fused.

They are the baselines that `speed` times, and the oracle of the tests: given the same weights, the
built-in methods must give the same logits and gradients.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, softplus

from kshotbench.methods.contract.base import Method, Task
from kshotbench.methods.layers.encoders import Encoder
from kshotbench.methods.meta_lstm import MetaLstm, Rule
from kshotbench.methods.ntm_mann import NtmMann


def plain_layout(model: Method) -> Method:
    """The model, with its kernels in torch's usual memory layout and not channels-last."""
    for weight in model.parameters():
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    return model


class EagerRecurrent(Method):
    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        self.encoder = Encoder(task, config)

    def run(self, state: Any, features: Tensor, labels: Tensor) -> tuple[Tensor, Any]:
        raise NotImplementedError

    def adapt(self, images: Tensor, labels: Tensor) -> Any:
        return self.run(None, self.encoder(images), one_hot(labels, self.task.ways).to(images))[1]

    def step(self, state: Any, images: Tensor, labels: Tensor) -> tuple[Tensor, Any]:
        logits, state = self.run(state, self.encoder(images[:, None]), labels[:, None])
        return logits[:, 0], state

    def sequence(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.run(None, self.encoder(images), labels)[0]


class EagerLstm(EagerRecurrent):
    """`lstm-mann`, on nn.LSTM."""

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        labels, recurrent = task.label_size, config.readout == "recurrent"
        sizes = [self.encoder.size + labels, *[config.hidden] * config.depth, *[labels] * recurrent]
        self.layers = nn.ModuleList(nn.LSTM(a, b, batch_first=True) for a, b in pairwise(sizes))
        self.readout = nn.Identity() if recurrent else nn.Linear(config.hidden, labels)

    def run(self, state: Any, features: Tensor, labels: Tensor) -> tuple[Tensor, Any]:
        values, last = torch.cat([features, labels], -1), []
        for index, layer in enumerate(self.layers):
            values, hidden = layer(values, state[index] if state else None)
            last.append(hidden)
        return self.readout(values), last

    def predict(self, state: Any, images: Tensor) -> Tensor:
        features = self.encoder(images).flatten(0, 1)[:, None]
        state = [tuple(x.repeat_interleave(images.shape[1], 1) for x in pair) for pair in state]
        logits, _ = self.run(state, features, features.new_zeros(len(features), 1, self.task.ways))
        return logits.view(*images.shape[:2], -1)


class NtmState(NamedTuple):
    rows: Tensor
    read: Tensor
    written: Tensor
    usage: Tensor
    output: Tensor
    cell: Tensor
    reads: Tensor
    keys: Tensor


class EagerNtm(EagerRecurrent):
    """`ntm-mann` on nn.LSTMCell, batched over heads and episodes."""

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        ours = NtmMann(task, config)
        self.sizes, self.emit, self.readout = ours.sizes, ours.emit, ours.readout
        self.addressing, self.lrua = ours.addressing, config.addressing == "lrua"
        self.bound = ours.bound
        if self.bound:
            self.direct_key, self.direct_value = ours.direct_key, ours.direct_value
        inputs = self.encoder.size + task.label_size + config.heads * config.width
        self.controller = nn.LSTMCell(inputs, config.hidden)

    def run(self, state: Any, features: Tensor, labels: Tensor) -> tuple[Tensor, Any]:
        config, outputs = self.config, []
        if state is None:
            sizes = ([config.hidden], [config.hidden], [config.heads * config.width])
            shapes = (*sizes, [config.heads, config.width])
            zeros = (features.new_zeros(len(features), *shape) for shape in shapes)
            state = NtmState._make([*self.addressing.empty(features), *zeros])
        for feature, label in zip(features.unbind(1), labels.unbind(1), strict=True):
            hidden = self.controller(torch.cat([feature, label, state.reads], -1), state[4:6])
            keys, reading, values, writing = self._heads(hidden[0], feature, len(feature))
            vectors = keys
            if self.bound:
                vectors = state.keys if self.task.protocol == "online" else keys
                vectors = vectors + values + self.direct_value(label).view_as(keys)
                vectors = vectors * label.amax(-1)[:, None, None]
            rows, written = (self._lrua if self.lrua else self._ntm)(state, vectors, writing)
            read = self._locate(rows, state.read, keys, reading)
            usage = config.usage_decay * state.usage + (read + written).detach().sum(1)
            reads = (read @ rows).flatten(1)
            state = NtmState(rows, read, written, usage, hidden[0], hidden[1], reads, keys)
            outputs.append(torch.cat([state.output, state.reads], -1))
        return self.readout(torch.stack(outputs, 1)), state

    def predict(self, state: NtmState, images: Tensor) -> Tensor:
        features, count = self.encoder(images).flatten(0, 1), images.shape[1]
        *hidden, reads, read = (x.repeat_interleave(count, 0) for x in (*state[4:7], state.read))
        blank = features.new_zeros(len(features), self.task.ways)
        output, _ = self.controller(torch.cat([features, blank, reads], -1), tuple(hidden))
        keys, reading, *_ = self._heads(output, features, len(images))
        read = self._locate(state.rows, read.view(*keys.shape[:2], -1), keys, reading)
        reads = (read @ state.rows).view(len(output), -1)
        logits: Tensor = self.readout(torch.cat([output, reads], -1))
        return logits.view(len(images), count, -1)

    def _heads(self, output: Tensor, features: Tensor, episodes: int) -> list[Tensor]:
        keys, *rest = self.emit(output).view(episodes, -1, sum(self.sizes)).split(self.sizes, -1)
        return [keys + self.direct_key(features).view_as(keys) if self.bound else keys, *rest]

    def _lrua(self, state: NtmState, vectors: Tensor, controls: Tensor) -> tuple[Tensor, Tensor]:
        least_used = state.usage.argsort(stable=True)[:, : self.config.heads]
        free = torch.zeros_like(state.read).scatter_(2, least_used[..., None], 1)
        kept = 1 - (free.sum(1) if self.bound else free[:, 0])
        gate: Tensor = (
            controls if self.bound else self.addressing.get_parameter("alpha")
        ).sigmoid()
        written = gate * state.read + (1 - gate) * (free if self.bound else free.sum(1, True))
        return torch.baddbmm(state.rows * kept[..., None], written.mT, vectors), written

    def _ntm(self, state: NtmState, vectors: Tensor, controls: Tensor) -> tuple[Tensor, Tensor]:
        controls, keys, erase = controls.split([6, self.config.width, self.config.width], -1)
        written, rows = self._locate(state.rows, state.written, keys, controls), state.rows
        for weights, erased in zip(written.unbind(1), erase.sigmoid().unbind(1), strict=True):
            rows = rows * (1 - weights[:, :, None] * erased[:, None])
        return torch.baddbmm(rows, written.mT, vectors), written

    def _locate(self, rows: Tensor, previous: Tensor, keys: Tensor, controls: Tensor) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(rows, dim=-1)[:, None]
        similarity = normalize(keys, dim=-1) @ rows.mT * (lengths.square() + 1e-8).rsqrt()
        if self.lrua:
            return (20 * controls.sigmoid() * similarity if self.bound else similarity).softmax(-1)
        strength, gate, shifts, power = controls.split([1, 1, 3, 1], -1)
        by_content, gate = (20 * strength.sigmoid() * similarity).softmax(-1), gate.sigmoid()
        gated = gate * by_content + (1 - gate) * previous
        left, stay, right = shifts.softmax(-1).split(1, -1)
        shifted = left * gated.roll(-1, -1) + stay * gated + right * gated.roll(1, -1)
        sharp: Tensor = (shifted + 1e-16) ** (1 + softplus(power))
        return sharp / sharp.sum(-1, keepdim=True)


class EagerOptimizer(nn.Module):
    """`meta_lstm.Optimizer` on nn.LSTMCell, with a row for each weight."""

    def __init__(self, hidden: int, bias: Tensor) -> None:
        super().__init__()
        self.lstm, self.gates = nn.LSTMCell(4, hidden), nn.Linear(hidden + 1, 2)
        self.from_self = nn.Parameter(torch.zeros(2))
        nn.init.uniform_(self.gates.weight, -0.01, 0.01)
        self.gates.bias = nn.Parameter(bias.detach().flatten())

    def forward(
        self, theta: Tensor, gradient: Tensor, loss: Tensor, state: Any
    ) -> tuple[Tensor, Any]:
        """theta and gradient [P], and the loss [1] of one episode -> the next theta and state"""
        hidden, gates = state or (None, 0)
        of_gradient = _preprocess(gradient.detach())
        of_loss = _preprocess(loss).expand_as(of_gradient)
        hidden = self.lstm(torch.cat([of_loss, of_gradient], 1), hidden)
        gates = self.gates(torch.cat([hidden[0], theta[:, None]], 1)) + self.from_self * gates
        forget_gate, input_gate = gates.sigmoid().unbind(1)
        return forget_gate * theta - input_gate * gradient, (hidden, gates)


def _preprocess(values: Tensor) -> Tensor:
    """Andrychowicz et al. 2016: [P] -> [P,2]"""
    large = values.abs() >= math.exp(-10)
    size = torch.where(large, values.abs().log() / 10, -1)
    return torch.stack([size, torch.where(large, values.sign(), math.exp(10) * values)], 1)


class EagerMetaLstm(MetaLstm):
    """`meta-lstm` for one episode at a time."""

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        self.optimizer: Any = EagerOptimizer(config.hidden, self.optimizer.bias)

    def new_rule(self) -> Rule:
        state = None

        def rule(weights: list[Tensor], gradients: list[Tensor], loss: Tensor) -> list[Tensor]:
            nonlocal state
            theta, gradient = (torch.cat([x.flatten() for x in xs]) for xs in (weights, gradients))
            theta, state = self.optimizer(theta, gradient, loss, state)
            parts = theta.split([weight.numel() for weight in weights])
            return [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]

        return rule
