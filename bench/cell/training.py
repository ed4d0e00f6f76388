"""The one training loop."""

import math
from collections.abc import Callable
from itertools import pairwise
from time import perf_counter

import torch
from torch import Tensor

from kshotbench.bench.cell.checkpoints import Checkpoint, Position
from kshotbench.bench.cell.protocols import Episodes, Feed, Flat
from kshotbench.bench.cell.scoring import accuracy_by_instance
from kshotbench.bench.store.records import History, Point, Scores
from kshotbench.datasets.episodes.keys import fold, root
from kshotbench.methods.contract.base import Method, Training

WARM_UP, COOL_DOWN = 0.03, 0.6
"""The shares of the steps over which the `decay` schedule rises from zero, and falls to it."""
AHEAD, AHEAD_ON_A_GPU = 16, 64
"""Steps whose episodes are drawn at once."""
SPELL = 0.25
"""Seconds between reports of progress."""


class Trainer:
    """Update number `index` gets episodes that depend on the seed and on `index` alone."""

    def __init__(self, model: Method, feed: Feed, seed: int) -> None:
        self.model, self.feed = model, feed
        self.config: Training = model.config
        self.root = root("train", seed).to(feed.renderer.device)
        self.optimizer = torch.optim.AdamW(
            model.parameter_groups(),
            self.config.lr,
            (0.9, self.config.beta2),
            weight_decay=self.config.weight_decay,
            fused=True,
        )
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.ahead: dict[int, Episodes] = {}

    def step(self, index: int) -> Tensor:
        for group, rate in zip(self.optimizer.param_groups, self.rates_at(index), strict=True):
            group["lr"] = rate
        return self.update(self.episodes(index))

    def rates_at(self, index: int) -> list[float]:
        done = (index + 0.5) / self.config.steps
        decay = self.config.schedule == "decay"
        factor = min(done / WARM_UP, 1, (1 - done) / COOL_DOWN) if decay else 1
        return [rate * factor for rate in self.rates]

    def episodes(self, index: int) -> Episodes:
        if index not in self.ahead:
            steps, batch = AHEAD if self.root.is_cpu else AHEAD_ON_A_GPU, self.config.batch
            first = index - index % steps
            numbers = torch.arange(first * batch, (first + steps) * batch, device=self.root.device)
            drawn = self.feed.draw(fold(self.root, numbers))
            self.ahead = dict(enumerate(drawn.split(batch), first))
        return self.ahead.pop(index)

    def update(self, episodes: Episodes) -> Tensor:
        loss = self.feed.show(self.model, episodes).loss()
        loss.backward()
        if self.config.clip:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


def train(
    trainer: Trainer,
    validations: int,
    validate: Callable[[Method], Scores],
    watch: Callable[[Method], Scores] | None,
    report: Callable[[float], None],
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train, and leave the model with the weights that `validate` scored best; of equals, the last.

    What `watch` scores goes into the curve and decides nothing.
    """
    model, steps = trainer.model, trainer.config.steps
    stops = sorted({math.ceil(steps * (count + 1) / validations) for count in range(validations)})
    best, at = checkpoint.restore(model, trainer.optimizer) if checkpoint else ({}, Position())
    for first, stop in list(pairwise([0, *stops]))[len(at.curve) :]:
        while at.step < stop:
            _spell(trainer, at, stop)
            report(at.step / steps)
            if checkpoint and checkpoint.due:
                checkpoint.save(model, trainer.optimizer, best, at)
        scores = validate(model)
        if all(scores.accuracy >= point.validation for point in at.curve):
            at.best_step, best = stop, {k: v.clone() for k, v in model.state_dict().items()}
        point = Point(
            step=stop,
            seconds=round(at.seconds, 2),
            loss=round(at.loss / (stop - first), 5),
            validation=scores.accuracy,
            test=watch(model).accuracy if watch else None,
            instances=accuracy_by_instance(scores),
        )
        at.curve, at.loss = [*at.curve, point], 0
    model.load_state_dict(best)
    return History(
        curve=at.curve,
        best_step=at.best_step,
        seconds=round(at.seconds, 2),
        episodes=steps * trainer.config.batch,
        pretrained=isinstance(trainer.feed, Flat),
    )


def _spell(trainer: Trainer, at: Position, stop: int) -> None:
    """A moment's steps. The device is waited for only at their end."""
    trainer.model.train()
    began = perf_counter()
    total = torch.tensor(at.loss, device=trainer.feed.renderer.device, dtype=torch.float32)
    for index in range(at.step, stop):
        total += trainer.step(index)
        at.step = index + 1
        if perf_counter() - began > SPELL:
            break
    at.loss = total.item()
    at.seconds += perf_counter() - began
    if not math.isfinite(at.loss):
        raise FloatingPointError(f"The loss is not finite by step {at.step}.")
