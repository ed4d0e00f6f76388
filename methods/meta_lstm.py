"""The LSTM optimizer of Ravi and Larochelle 2017, "Optimization as a Model for Few-Shot Learning".

The classifier's weights theta are the cell state of an LSTM, and the negative gradient g of the
support loss L is its candidate. Every weight has its own state, and all share the parameters.

    h_t = LSTM(pre(L_t), pre(g_t))
    F_t = W_F [h_t, theta_(t-1), F_(t-1)] + b_F          I_t likewise
    theta_t = sigmoid(F_t) theta_(t-1) - sigmoid(I_t) g_t
    pre(x) = (ln|x| / 10, sign x) if |x| >= e^-10, else (-1, e^10 x)

theta_0 is learned, and the outer loss is the query loss. The paper updates every weight, normalises
queries with the support set's statistics, and counts g_t as a constant in the outer loss. Our
recipe updates the last block, whose statistics are fixed, and a head that starts at zero, and it
differentiates through the g_t that is subtracted.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from kshotbench.methods.contract.base import Task
from kshotbench.methods.contract.fusing import fused
from kshotbench.methods.contract.registry import Values, register
from kshotbench.methods.contract.search import Between
from kshotbench.methods.contract.traces import note, tracing
from kshotbench.methods.families.inner_loop import Frozen, Norm, Update, Weights, sgd
from kshotbench.methods.families.learned_start import LearnedStart
from kshotbench.methods.layers.ops import lstm_update, narrow


def preprocess(values: Tensor) -> Tensor:
    """[B,1,P] -> [B,2,P]"""
    size = (values.abs().log() / 10).clamp(min=-1)
    return torch.cat([size, (values * math.exp(10)).clamp(-1, 1)], 1)


TILE = 512
"""Weights lie on the last axis, where they vectorise best, in runs that stay in the cache."""
UNITS_AT_ONCE = 1_000_000
"""On a CPU, episodes take turns if their LSTMs have more units than this in all."""


class Gates(NamedTuple):
    """The optimizer's state. Each part is [tiles,:,TILE]."""

    output: Tensor
    cell: Tensor
    logits: Tensor
    """F and I."""


class Optimizer(nn.Module):
    def __init__(self, hidden: int, forget_bias: float, input_bias: float) -> None:
        super().__init__()
        self.hidden, bound = hidden, hidden**-0.5
        self.from_loss = _uniform(bound, 4 * hidden, 2)
        self.lstm = _uniform(bound, 4 * hidden, 2 + hidden)
        self.lstm_bias = _uniform(bound, 4 * hidden, 1)
        # The first row of each is the forget gate's, and the second the input gate's.
        self.from_output = _uniform(0.01, 2, hidden)
        self.from_theta = _uniform(0.01, 2, 1)
        self.from_self = _uniform(0.01, 2, 1)
        self.bias = nn.Parameter(torch.tensor([[forget_bias], [input_bias]]))

    def forward(
        self, theta: Tensor, gradient: Tensor, loss: Tensor, state: Gates | None
    ) -> tuple[Tensor, Gates]:
        """theta and gradient [B,P], loss [B] -> the next theta and state"""
        size = theta.shape[1]
        theta, gradient = (pad(x, (0, -size % TILE)).view(-1, 1, TILE) for x in (theta, gradient))
        if state is None:
            zeros = theta.new_zeros(len(theta), self.hidden, TILE)
            state = Gates(narrow(zeros), zeros, theta.new_zeros(len(theta), 2, TILE))
        theta, state = self._step(theta, gradient, loss, state)
        return theta.view(len(loss), -1)[:, :size], state

    @fused
    def _step(
        self, theta: Tensor, gradient: Tensor, loss: Tensor, state: Gates
    ) -> tuple[Tensor, Gates]:
        # What all of an episode's weights have in common goes in as the weight of a constant.
        shared = (self.from_loss * preprocess(loss[:, None, None]).mT).sum(-1, True)
        lstm = torch.cat([self.lstm.expand(len(loss), -1, -1), shared + self.lstm_bias], 2)
        lstm = lstm[:, None].expand(-1, len(theta) // len(loss), -1, -1).flatten(0, 1)
        inputs = (preprocess(gradient.detach()), state.output, torch.ones_like(theta))
        output, cell = lstm_update(lstm.bmm(torch.cat(list(map(narrow, inputs)), 1)), state.cell, 1)
        output = narrow(output)
        logits = self.bias + self.from_theta * theta + self.from_self * state.logits
        logits = logits + self.from_output.expand(len(theta), -1, -1).bmm(output)
        keep, step = logits.sigmoid().split(1, 1)
        return keep * theta - step * gradient, Gates(output, cell, logits)


def _uniform(bound: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def paper(task: Task) -> Values:
    classifier = {"encoder": "conv4", "filters": 32, "last_relu": True, "frozen": 0}
    head = {"head": "linear", "head_start": "learned", "norm": "support"}
    inner = {"hidden": 20, "input_bias": -4.5, "second_order": False, "inner_batch": 25}
    outer = {"lr": 1e-3, "beta2": 0.999, "schedule": "constant", "clip": 0.25, "batch": 1}
    counts = {"updates": 12 if task.shots == 1 else 5, "train_queries": 15, "steps": 50_000}
    return {**classifier, **head, **inner, **outer, **counts}


@register("meta-lstm", variants={"paper": paper, "sgd": {"gates": "fixed"}})
class MetaLstm(LearnedStart):
    class Config(LearnedStart.Config):
        frozen: Frozen = 3
        """How many of the encoder's first blocks the inner loop leaves alone."""
        norm: Norm = "fixed"
        """Whose statistics batch norm uses in the adapted blocks; `query` is transductive."""
        hidden: PositiveInt = 2
        """Units in the LSTM that each weight has."""
        gates: Literal["learned", "fixed"] = "learned"
        """Whether an LSTM sets the gates, or they are fixed, which is plain SGD."""
        forget_bias: float = 4.5
        """The forget gate's starting bias, whose sigmoid is the share of a weight that is kept."""
        input_bias: Annotated[float, Between(-5, 1)] = -1
        """The input gate's starting bias, whose sigmoid is the step size."""

        def ignored(self, task: Task) -> dict[str, str]:
            reasons = super().ignored(task)
            if self.gates == "fixed":
                reasons["hidden"] = "fixed gates have no LSTM"
                reasons["forget_bias"] = "fixed gates forget nothing"
            return reasons

    config: Config
    graph_safe = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        if config.gates == "learned":
            self.optimizer = Optimizer(config.hidden, config.forget_bias, config.input_bias)

    def rule(self) -> Update:
        if self.config.gates == "fixed":
            return sgd(1 / (1 + math.exp(-self.config.input_bias)))
        states: dict[int, Gates] = {}

        def update(weights: Weights, gradients: Weights, losses: Tensor) -> Weights:
            theta, gradient = (
                torch.cat([part.reshape(len(losses), -1) for part in parts], 1)
                for parts in (weights, gradients)
            )
            units = self.config.hidden * theta.shape[1]
            size = max(1, UNITS_AT_ONCE // units) if theta.is_cpu else len(theta)
            updated = []
            turns = zip(*(part.split(size) for part in (theta, gradient, losses)), strict=True)
            for turn, given in enumerate(turns):
                own, states[turn] = self.optimizer(*given, states.get(turn))
                updated.append(own)
            sizes = [weight.numel() // len(losses) for weight in weights]
            if tracing():
                gates = states[0].logits.transpose(0, 1).flatten(1)[:, : sum(sizes)].sigmoid()
                _trace(gates.split(sizes, 1), self.learner.names())
            parts = zip(torch.cat(updated).split(sizes, 1), weights, strict=True)
            return [part.view(weight.shape) for part, weight in parts]

        return update


def _trace(layers: Sequence[Tensor], names: list[str]) -> None:
    forget, input_ = torch.stack([layer.mean(1) for layer in layers], 1)
    note("mean input gate", input_, "update", "layer", names)
    note("mean forget gate", forget, "update", "layer", names)
