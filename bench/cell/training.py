"""The one training loop."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from kshotbench.bench.cell.checkpoints import Checkpoint, Position
from kshotbench.bench.cell.encoder_cost import fill_cache
from kshotbench.bench.cell.hardware import chip_name
from kshotbench.bench.cell.optimizers import optimizer_for, schedule_factor
from kshotbench.bench.cell.protocols import Episodes, Feed, Flat, Grouped
from kshotbench.bench.cell.scoring import accuracy_by_instance
from kshotbench.bench.store.records import History, Point, Scores
from kshotbench.datasets.episodes.keys import fold, root
from kshotbench.methods.contract.base import Method, Training
from kshotbench.methods.contract.logged import Totals

AHEAD, AHEAD_ON_A_GPU = 16, 64
"""Steps whose episodes are drawn at once."""
REPORT_SECONDS = 0.25
"""Seconds between reports of progress."""
EARLY_VALIDATIONS, EARLIEST_STEP = 5, 8
"""Extra validations come at a half of the first one's step, at a quarter, and so on."""


class Trainer:
    """Update number `index` gets episodes that depend on the seed and on `index` alone."""

    def __init__(self, model: Method, feed: Feed, seed: int) -> None:
        self.model, self.feed = model, feed
        self.config: Training = model.config
        self.root = root("train", seed).to(feed.renderer.device)
        self.optimizer = optimizer_for(model)
        self.rates = [float(group["lr"]) for group in self.optimizer.param_groups]
        self.logged = Totals(feed.renderer.device)
        self.ahead: dict[int, Episodes] = {}

    def step(self, index: int) -> Tensor:
        for group, rate in zip(self.optimizer.param_groups, self.rates_at(index), strict=True):
            group["lr"] = rate
        return self.update(self.episodes(index))

    def rates_at(self, index: int) -> list[float]:
        factor = schedule_factor(self.config, index)
        return [rate * factor for rate in self.rates]

    def episodes(self, index: int) -> Episodes:
        if index not in self.ahead:
            steps = AHEAD if self.root.is_cpu else AHEAD_ON_A_GPU
            steps = 1 if self.feed.shape.size_varies else steps  # Each step has a size of its own.
            batch, first = self.feed.episodes_in(self.config.batch), index - index % steps
            numbers = torch.arange(first * batch, (first + steps) * batch, device=self.root.device)
            drawn = self._feed_at(index).draw(fold(self.root, numbers))
            self.ahead = dict(enumerate(drawn.split(batch), first))
        return self.ahead.pop(index)

    def _feed_at(self, index: int) -> Feed:
        """A curriculum gives each number of classes an equal share of the steps."""
        if not (first := self.config.curriculum):
            return self.feed
        stages, step = self.feed.task.ways - first + 1, index - index % AHEAD_ON_A_GPU
        return self.feed.with_ways(first + min(stages * step // self.config.steps, stages - 1))

    def loss(self, episodes: Episodes) -> Tensor:
        with self.logged.collecting():
            batch = self.feed.show(self.model, episodes).batch
            with self.feed.autocast():
                return self.model.training_loss(batch)

    def update(self, episodes: Episodes) -> Tensor:
        loss = self.loss(episodes)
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
    on_point: Callable[[Point], None] | None = None,
) -> History:
    """Train, and leave the model with the weights that `validate` scored best; of equals, the last.

    What `watch` scores goes into the curve and decides nothing. Nor do the early validations.
    """
    model, steps = trainer.model, trainer.config.steps
    stops = sorted({math.ceil(steps * (count + 1) / validations) for count in range(validations)})
    best, at = checkpoint.restore(model, trainer.optimizer) if checkpoint else ({}, Position())
    encoding = fill_cache(model, trainer.feed)
    at.seconds = at.seconds if at.step else encoding
    at.chips = sorted({*at.chips, chip_name(trainer.feed.renderer.device)})
    halves = (stops[0] >> times for times in range(EARLY_VALIDATIONS, 0, -1))
    for stop in [*(step for step in halves if step >= EARLIEST_STEP), *stops]:
        first, early = at.curve[-1].step if at.curve else 0, stop < stops[0]
        if stop <= first or stop < at.step:  # A resumed training is past it.
            continue
        while at.step < stop:
            _train_until_a_report(trainer, at, stop)
            report(at.step / steps)
            if checkpoint and checkpoint.due:
                checkpoint.save(model, trainer.optimizer, best, at)
        try:
            with _keeping_generators() if early else nullcontext():
                scores = validate(model)
                watched = watch(model).mean if watch else None
        except FloatingPointError:
            if early:  # A model that has no answers yet may still learn some.
                continue
            raise
        rivals = (point.validation for point in at.curve if not point.early)
        if not early and all(scores.sign * (scores.mean - rival) >= 0 for rival in rivals):
            at.best_step, best = stop, {k: v.clone() for k, v in model.state_dict().items()}
        point = Point(
            step=stop,
            seconds=round(at.seconds, 2),
            loss=round(at.loss / (stop - first), 5),
            validation=scores.mean,
            test=watched,
            instances=accuracy_by_instance(scores),
            logged=_means(at.logged),
            early=early,
        )
        at.curve, at.loss, at.logged = [*at.curve, point], 0, {}
        if on_point:
            on_point(point)
    model.load_state_dict(best)
    return History(
        curve=at.curve,
        best_step=at.best_step,
        seconds=round(at.seconds, 2),
        episodes=steps * trainer.feed.budget_of(trainer.config.batch),
        pretrained=isinstance(trainer.feed, Flat | Grouped),
        chips=at.chips,
    )


@contextmanager
def _keeping_generators() -> Iterator[None]:
    """Python's and NumPy's. Any scoring leaves torch's generator as it was."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _means(sums: dict[str, tuple[float, float]]) -> dict[str, float]:
    """JSON has no NaN, so a value that is not finite is left out."""
    return {name: total / count for name, (total, count) in sums.items() if math.isfinite(total)}


def _train_until_a_report(trainer: Trainer, at: Position, stop: int) -> None:
    """The device is waited for only after the last of these steps."""
    trainer.model.train()
    began = perf_counter()
    total = torch.tensor(at.loss, device=trainer.feed.renderer.device, dtype=torch.float32)
    for index in range(at.step, stop):
        total += trainer.step(index)
        at.step = index + 1
        if perf_counter() - began > REPORT_SECONDS:
            break
    at.loss = total.item()
    trainer.logged.move_to(at.logged)
    at.seconds += perf_counter() - began
    if not math.isfinite(at.loss):
        raise FloatingPointError(f"The loss is not finite by step {at.step}.")
