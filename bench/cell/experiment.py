"""One cell, from a new model to its scores: which split serves which purpose is decided here."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeGuard

import torch

from kshotbench.bench.cell import acceleration
from kshotbench.bench.cell.checkpoints import Checkpoint
from kshotbench.bench.cell.protocols import PROTOCOLS, Feed, Flat
from kshotbench.bench.cell.scoring import episodes_at_once, score
from kshotbench.bench.cell.training import Trainer, train
from kshotbench.bench.spec.tasks import Shape
from kshotbench.bench.store.records import Acceleration, Cell, History, Scores
from kshotbench.datasets.bank import Bank, Split
from kshotbench.datasets.episodes.keys import Keys, stream
from kshotbench.datasets.episodes.render import Renderer
from kshotbench.datasets.episodes.sampler import Sampler
from kshotbench.methods.contract.base import Method, Settings, Task, Training

VALIDATION_QUERIES = 10
PROBE_WAYS = 5
"""A pretraining serves every task, so its checkpoint is chosen at this many ways and one shot."""

_renderer = lru_cache(maxsize=1)(Renderer)


def task_of(bank: Bank, protocol: str, shape: Shape, turn: bool = True) -> Task:
    classes = len(bank.members("train")) * bank.turns("train", turn)
    fields: dict[str, Any] = {**shape.model_dump(), "protocol": protocol, "train_classes": classes}
    return Task(image_shape=bank.pixels.image_shape, **fields)


def is_trained(config: Settings) -> TypeGuard[Training]:
    return isinstance(config, Training) and config.steps > 0


@dataclass(frozen=True)
class Experiment:
    cell: Cell
    cls: type[Method]
    bank: Bank
    device: torch.device

    @cached_property
    def config(self) -> Settings:
        own = self.cls.Config.model_fields
        return self.cls.Config(**{k: v for k, v in self.cell.settings.items() if k in own})

    @cached_property
    def task(self) -> Task:
        turn = getattr(self.config, "quarter_turns", True)
        return task_of(self.bank, self.cell.protocol, self.cell.task, turn)

    @cached_property
    def acceleration(self) -> Acceleration:
        if not is_trained(self.config):
            return Acceleration()
        with self._own_randomness():
            return acceleration.choose(
                self.cell.compute, self.config.steps, lambda how: self.trainer(self.build(), how)
            )

    def computed(self, **changes: object) -> "Experiment":
        compute = self.cell.compute.model_copy(update=changes)
        return replace(self, cell=self.cell.model_copy(update={"compute": compute}))

    def eager(self) -> "Experiment":
        return self.computed(compile="off", graphs=False)

    def source(self) -> "Experiment":
        """The experiment whose training gives this one its weights."""
        cell = self.cell
        if self.cls.has("classify"):
            probe = Shape(ways=min(PROBE_WAYS, self.bank.most_ways("val")), shots=1)
            validation = cell.validation.model_copy(update={"test_curve": False})
            changes = {"protocol": "episodic", "task": probe, "validation": validation}
            cell = cell.model_copy(update=changes)
        elif not self.cls.trained_as:
            return self
        return replace(self, cell=cell, cls=self.cls.trained_as or self.cls)

    def build(self) -> Method:
        """A new model. This also sets the process up for the cell."""
        torch.set_num_threads(self.cell.compute.threads)
        torch.set_flush_denormal(True)
        if self.device.type == "cuda":
            torch.use_deterministic_algorithms(True, warn_only=True)
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.manual_seed(self.cell.seed)
        return self.cls(self.task, self.config).to(self.device)

    def trainer(self, model: Method, how: Acceleration | None = None) -> Trainer:
        config = model.config
        most = self.bank.most_ways("train", config.quarter_turns)
        task = replace(
            self.task, ways=min(getattr(config, "train_ways", 0), most) or self.task.ways
        )
        kind = Flat if self.cls.has("classify") else PROTOCOLS[task.protocol]
        feed = self._feed(kind, task, "train", config.train_queries, config.quarter_turns)
        feed = replace(feed, augment=config.augment)
        return acceleration.trainer_for(model, feed, self.cell.seed, how or self.acceleration)

    def train(
        self, model: Method, report: Callable[[float], None], checkpoint: Checkpoint | None = None
    ) -> History:
        plan = self.cell.validation
        watch = (lambda m: self._score(m, "test", plan.episodes)) if plan.test_curve else None
        return train(self.trainer(model), plan.times, self.validate, watch, report, checkpoint)

    def choose(self, model: Method) -> dict[str, float]:
        """Give the model the best of its candidate settings on validation episodes."""

        def accuracy(values: dict[str, float]) -> float:
            model.config = self.config.model_copy(update=values)
            try:
                return self.validate(model).accuracy
            except FloatingPointError:
                return -1

        chosen = max(map(dict, model.candidates()), key=accuracy, default={})
        model.config = self.config.model_copy(update=chosen)
        return chosen

    def validate(self, model: Method) -> Scores:
        return self._score(model, "val", self.cell.validation.episodes)

    def test(self, model: Method) -> Scores:
        return self._score(model, "test", self.cell.test.episodes)

    def held_out(self, split: Split, count: int) -> tuple[Feed, Keys]:
        """The first `count` validation or test episodes, which no method or seed has a say in."""
        test = self.cell.test
        queries, seed = (test.queries, test.seed) if split == "test" else (VALIDATION_QUERIES, 0)
        feed = self._feed(PROTOCOLS[self.task.protocol], self.task, split, queries, turn=True)
        return feed, stream(split, str(self.cell.task), seed, start=0, count=count).to(self.device)

    def exam(self, model: Method, split: Split, count: int) -> tuple[Feed, Keys]:
        """`held_out`, compiled if the training is and there are episodes enough to repay it."""
        feed, keys = self.held_out(split, count)
        if (split, count) not in self._compiled:
            compiled, batch = self.acceleration.compiled, keys[: episodes_at_once(feed)]
            if compiled and self.cell.compute.compile == "auto":
                repeats = count / len(batch) * (self.cell.validation.times if split == "val" else 1)
                compiled = acceleration.repays(feed, lambda own: score(model, own, batch), repeats)
            self._compiled[split, count] = compiled
        return feed.compiled(self._compiled[split, count]), keys

    @cached_property
    def _compiled(self) -> dict[tuple[Split, int], bool]:
        return {}

    def _score(self, model: Method, split: Split, count: int) -> Scores:
        with self._own_randomness():
            feed, keys = self.exam(model, split, count)
            # A method that draws random numbers gets the same ones whatever ran before.
            torch.manual_seed(self.cell.seed)
            return score(model, feed, keys)

    def _own_randomness(self) -> AbstractContextManager[object]:
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    def _feed(self, kind: type[Feed], task: Task, split: Split, queries: int, turn: bool) -> Feed:
        sampler = Sampler(self.bank, split, turn, self.device)
        queries = min(queries, sampler.fewest_images - task.shots)
        precision = getattr(torch, self.cell.compute.precision)
        return kind(task, sampler, _renderer(self.bank, self.device), queries, 0, precision)
