"""The built-in models as plain PyTorch would have them: torch's own layers, and nothing fused.

They exist to be timed. Tests show that, given the same weights, they give the same logits.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, softplus

from kshotbench.methods.contract.base import Method, Task, Training
from kshotbench.methods.layers.encoders import FILTERS, Encoder
from kshotbench.methods.meta_lstm import preprocess
from kshotbench.methods.ntm_mann import NtmMann


class EagerEncoder(nn.Module):
    def __init__(self, task: Task, config: Training) -> None:
        super().__init__()
        self.size, self.layers = Encoder(task, config).size, nn.Sequential()
        channels, pooled = task.image_shape[0], config.encoder == "conv4"
        for index in range(4 * (config.encoder != "pixels")):
            filters = config.filters or FILTERS[config.encoder]
            self.layers.append(nn.Conv2d(channels, filters, 3, 2 - pooled, 1, bias=False))
            self.layers.append(nn.BatchNorm2d(channels := filters))
            self.layers.extend([nn.ReLU(inplace=True)] * (index < 3 or config.last_relu))
            self.layers.extend([nn.MaxPool2d(2)] * pooled)

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.layers(images.flatten(0, -4))
        return maps.movedim(1, 3).reshape(*images.shape[:-3], -1)


class EagerRecurrent(Method):
    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        self.encoder = EagerEncoder(task, config)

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
        likeness = normalize(keys, dim=-1) @ rows.mT * (lengths.square() + 1e-8).rsqrt()
        if self.lrua:
            return (20 * controls.sigmoid() * likeness if self.bound else likeness).softmax(-1)
        strength, gate, shifts, power = controls.split([1, 1, 3, 1], -1)
        gated = previous.lerp((20 * strength.sigmoid() * likeness).softmax(-1), gate.sigmoid())
        back, stay, on = shifts.softmax(-1).split(1, -1)
        shifted = back * gated.roll(-1, -1) + stay * gated + on * gated.roll(1, -1)
        sharp: Tensor = (shifted + 1e-16) ** (1 + softplus(power))
        return sharp / sharp.sum(-1, keepdim=True)


class EagerOptimizer(nn.Module):
    """`meta_lstm.Optimizer` for one episode, on nn.LSTMCell with a row for each weight."""

    def __init__(self, hidden: int, bias: Tensor) -> None:
        super().__init__()
        self.lstm, self.gates = nn.LSTMCell(4, hidden), nn.Linear(hidden + 1, 2)
        self.from_self = nn.Parameter(torch.zeros(2))
        nn.init.uniform_(self.gates.weight, -0.01, 0.01)
        self.gates.bias = nn.Parameter(bias.detach().flatten())

    def forward(
        self, theta: Tensor, gradient: Tensor, loss: Tensor, state: Any
    ) -> tuple[Tensor, Any]:
        hidden, logits = state or (None, 0)
        of_gradient = preprocess(gradient.detach()[None])[0].T
        of_loss = preprocess(loss[:, None, None])[0].T.expand_as(of_gradient)
        hidden = self.lstm(torch.cat([of_loss, of_gradient], 1), hidden)
        logits = self.gates(torch.cat([hidden[0], theta.T], 1)) + self.from_self * logits
        keep, step = logits.sigmoid().unbind(1)
        return keep * theta - step * gradient, (hidden, logits)
