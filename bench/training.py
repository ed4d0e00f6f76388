"""The one training loop."""

import math
from collections.abc import Callable
from itertools import pairwise
from time import perf_counter

import torch
from torch import Tensor

from kshotbench.bench.checkpoints import Checkpoint, Position
from kshotbench.bench.protocols import Feed, Flat
from kshotbench.bench.records import History, Point, Scores
from kshotbench.bench.scoring import accuracy_by_instance
from kshotbench.datasets.keys import stream
from kshotbench.methods.base import Method, Training

WARM_UP, COOL_DOWN = 0.03, 0.6
"""The shares of the steps over which the `decay` schedule rises from zero, and falls to it."""
SPELL = 0.25
"""Seconds between reports of progress."""


class Trainer:
    def __init__(self, model: Method, feed: Feed, seed: int) -> None:
        self.model, self.feed, self.seed = model, feed, seed
        self.config: Training = model.config
        self.optimizer = torch.optim.AdamW(
            model.parameter_groups(),
            self.config.lr,
            (0.9, self.config.beta2),
            weight_decay=self.config.weight_decay,
            fused=True,
        )
        self.rates = [group["lr"] for group in self.optimizer.param_groups]

    def step(self, index: int) -> Tensor:
        """Update number `index`, whose episodes depend on the seed and on `index` alone."""
        config = self.config
        done = (index + 0.5) / config.steps
        factor = min(done / WARM_UP, 1, (1 - done) / COOL_DOWN) if config.schedule == "decay" else 1
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor
        keys = stream("train", self.seed, start=index * config.batch, count=config.batch)
        loss = self.feed.ask(self.model, keys).loss()
        loss.backward()
        if config.clip:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), config.clip)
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
