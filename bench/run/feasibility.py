"""Whether a cell can run at all. What cannot is refused in one line, before anything trains."""

import inspect
import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from kshotbench.bench.cell.experiment import (
    VALIDATION_QUERIES,
    Experiment,
    encoders_in,
    is_pretrained,
    is_trained,
)
from kshotbench.bench.cell.python_state import host_generators
from kshotbench.bench.cell.usable_classes import images_needed, serving, with_at_least
from kshotbench.bench.spec.tasks import Shape
from kshotbench.datasets.bank import SPLIT_NAMES, Bank, Split
from kshotbench.errors import InputError
from kshotbench.methods.contract.base import FROZEN_SETTINGS, LETTERS, Method
from kshotbench.methods.contract.discovery import entries
from kshotbench.methods.contract.registry import Registration

log = logging.getLogger("kshotbench")

ENCODER_SETTINGS = {
    "encoder",
    "filters",
    "last_relu",
    "recentre",
    "pretrain_steps",
    "freeze_encoder",
    *FROZEN_SETTINGS,
}


def check_protocol(method: Registration, shape: Shape, protocol: str) -> None:
    if protocol != "episodic" and not method.cls.has("step"):
        able = [name for name, entry in entries().items() if entry.cls.has("step")]
        raise InputError(
            f"{method.name} has no `step`, so it cannot run the {protocol} protocol. "
            f"Choose with --method from: {', '.join(name for name in able if ':' not in name)}."
        )
    if not (method.cls.regresses if shape.regression else method.cls.classifies):
        kind, flag = ("regression", "regresses") if shape.regression else ("classes", "classifies")
        able = [name for name, entry in entries().items() if getattr(entry.cls, flag)]
        raise InputError(
            f"{method.name} cannot do {shape}, a task of {kind}. "
            f"Choose with --method from: {', '.join(name for name in able if ':' not in name)}."
        )
    if protocol == "sequential" and (shape.varied or shape.regression):
        raise InputError(f"The sequential protocol has only plain tasks such as 5w1s, not {shape}.")
    if shape.ordered and protocol != "sequential":
        raise InputError(f"{shape} has rounds of examples. Use --protocol sequential.")
    if protocol == "episodic" and method.cls.adapt is Method.adapt and method.cls.has("step"):
        raise InputError(f"{method.name} has no `adapt`. Add --protocol online.")
    if shape.length and protocol != "online":
        raise InputError(f"{shape} is an online task. Add --protocol online, or write it as 5w1s.")
    if shape.strings and shape.ways > LETTERS**LETTERS:
        raise InputError(f"{shape}: there are only {LETTERS**LETTERS} strings. Use fewer ways.")


def check_data(shape: Shape, bank: Bank, test_bank: Bank) -> None:
    """Whether the data is of the task's kind."""
    for own in (bank, test_bank):
        if own.targets and not shape.regression:
            raise InputError(
                f"{own.name} has real-valued targets and no classes, so it cannot do {shape}. "
                "Give a task of regression, such as --task 5s."
            )
        if shape.regression and not own.targets:
            raise InputError(
                f"{shape} is a task of regression, and {own.name} has classes. Give it ways, as "
                "in 5w1s, or use a dataset such as sinusoid."
            )
    whole = Shape(ways=test_bank.most_ways("test"), shots=1) if test_bank.fixed_test else shape
    if shape != whole:
        raise InputError(f"{test_bank.name} has fixed episodes of {whole}. Give --task {whole}.")


class Feasibility:
    """It remembers what it has checked, so that a sweep of many cells costs little."""

    def __init__(self) -> None:
        self.seen: set[tuple[object, ...]] = set()

    def check(self, experiment: Experiment, changed: Sequence[str]) -> None:
        cell, config = experiment.cell, experiment.config
        if cell.test.by_class and cell.task.regression:
            raise InputError("by_class has no classes to count in regression. Leave it out.")
        self._test_classes(experiment.test_bank, cell.task, cell.protocol, cell.test.queries)
        if cell.model is None and is_pretrained(config):
            self._training_classes(experiment.pretraining())
        if cell.model is None and is_trained(config):
            self._training_classes(experiment.source())
        if cell.model is None and experiment.cls.candidates is not Method.candidates:
            self.check_validation(experiment)
        sizes = (cell.method, experiment.task.image_shape, cell.settings.get("encoder"))
        if len(experiment.task.image_shape) == 1 and self._is_new("vectors", *sizes):
            _built(experiment)  # A method that needs images says so when it is built.
        if ENCODER_SETTINGS & {*changed} and self._is_new("encoder", *sizes):
            _check_encoder(experiment, min(ENCODER_SETTINGS & {*changed}))
        frozen = cell.model is None and is_trained(config) and config.freeze_encoder
        if frozen and self._is_new("frozen", *sizes, tuple(changed)):
            _check_something_learns(experiment)
        if cell.train_task not in (None, cell.task) and self._is_new(*sizes, cell.task):
            _check_weights_fit(experiment)

    def check_validation(self, experiment: Experiment) -> None:
        """Episodic validation makes do with fewer classes than the task has."""
        shape = experiment.cell.task
        episodic = experiment.cell.protocol == "episodic"
        queries, ways = (VALIDATION_QUERIES, min(2, shape.ways)) if episodic else (1, shape.ways)
        self._require(experiment.bank, "val", shape, queries, ways)

    def _is_new(self, *what: object) -> bool:
        known = what in self.seen
        self.seen.add(what)
        return not known

    def _test_classes(self, bank: Bank, shape: Shape, protocol: str, queries: int) -> None:
        if protocol == "episodic" and queries > 0:
            if self._is_new(bank.digest, shape, queries):
                self._report(bank, with_at_least(bank, shape.most_shots, queries), "test", shape)
        else:
            self._require(bank, "test", shape, 1, shape.ways)

    def _training_classes(self, stage: Experiment) -> None:
        shape, config = stage.cell.task, stage.config
        episodic = stage.cell.protocol == "episodic"
        assert is_trained(config)
        self.check_validation(stage)
        if stage.trains_on_episodes:
            shape = shape.model_copy(update={"ways": stage.train_ways or shape.ways})
            queries = config.train_queries if episodic else 1
            self._require(stage.bank, "train", shape, queries, shape.ways, config.quarter_turns)
            if ways := config.curriculum:
                first = shape.model_copy(update={"ways": ways})
                self._require(stage.bank, "train", first, queries, ways, config.quarter_turns)

    def _require(
        self, bank: Bank, split: Split, shape: Shape, queries: int, ways: int, turn: bool = True
    ) -> None:
        if self._is_new(bank.digest, split, shape, queries, ways, turn):
            usable = serving(bank, shape.model_copy(update={"ways": ways}), queries)
            self._report(bank, usable, split, shape, ways, turn)

    def _report(
        self, bank: Bank, usable: Bank, split: Split, shape: Shape, ways: int = 0, turn: bool = True
    ) -> None:
        ways = ways or shape.ways
        try:
            usable.require(split, ways, images_needed(shape), turn)
        except InputError as error:
            raise InputError(f"{shape}: {error}") from None
        where = f"{SPLIT_NAMES[split]} classes of {bank.name}"
        small = set(bank.members(split)) - set(usable.members(split))
        if small and self._is_new(bank.digest, split, *sorted(small)):
            names = bank.name_classes(small)
            log.warning("%s leaves out %s that are too small: %s.", shape, where, names)
        narrow = [p for p in usable.pools(split) if len(p) * usable.turns(split, turn) < ways]
        if narrow and split == "train":
            count = sum(map(len, narrow))
            log.warning("%s leaves out %d %s, whose groups have too few.", shape, count, where)


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Building a model sets the process up for a cell, but this may be a user's notebook."""
    (python, numpy, _), threads = host_generators(), torch.get_num_threads()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)


def _built(experiment: Experiment) -> Method | None:
    """None if the method's own code fails. Its cell then fails too, and keeps the traceback."""
    try:
        with _leaving_no_trace():
            return replace(experiment, device=torch.device("cpu")).build()
    except InputError:
        raise
    except Exception:
        return None


def _check_encoder(experiment: Experiment, setting: str) -> None:
    model = _built(experiment)
    declares_it = setting in inspect.get_annotations(experiment.cls.Config)
    if model is not None and not encoders_in(model) and not declares_it:
        raise InputError(
            f"{setting} would have no effect: {experiment.cell.method} does not use "
            "kshotbench.Encoder. Leave it out."
        )


def _check_something_learns(experiment: Experiment) -> None:
    model = _built(experiment)
    if model is not None and not any(weight.requires_grad for weight in model.parameters()):
        raise InputError(
            f"With a frozen encoder, {experiment.cell.method} has no weights left to train. "
            "Give it steps=0, or leave the encoder free."
        )


def _check_weights_fit(experiment: Experiment) -> None:
    cell = experiment.cell
    trained, tested = _built(experiment.source()), _built(experiment)
    if trained is None or tested is None:
        return
    try:
        tested.load_state_dict(trained.state_dict())
    except RuntimeError:
        raise InputError(
            f"The weights of {cell.method} from {cell.train_task} do not fit {cell.task}. "
            "Train it on that task."
        ) from None
    if (examples := cell.task.ways * cell.task.shots) > tested.capacity():
        raise InputError(
            f"{cell.method} from {cell.train_task} holds {tested.capacity()} examples, and "
            f"{cell.task} has {examples}. Train it with a larger memory, or on that task."
        )
