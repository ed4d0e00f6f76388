"""From a suite to its cells, all checked before any of them runs."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import torch

from kshotbench.bench.cell.experiment import Experiment, is_trained, task_of
from kshotbench.bench.cell.hardware import choose_compute
from kshotbench.bench.run.fingerprint import fingerprint
from kshotbench.bench.spec import settings
from kshotbench.bench.spec.suite import Suite, validate
from kshotbench.bench.spec.tasks import Shape
from kshotbench.bench.store.records import Cell, Dataset, Test, Validation
from kshotbench.datasets.bank import Bank
from kshotbench.datasets.catalog import DATASETS
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError, unknown
from kshotbench.files import digest
from kshotbench.methods.contract.base import LETTERS, Settings, Training
from kshotbench.methods.contract.discovery import entries, lookup, plugin_files
from kshotbench.methods.contract.registry import Registration


@dataclass(frozen=True)
class Planned:
    experiment: Experiment
    changed: list[str]
    """The settings that differ from the method's defaults."""
    weights: str | None
    """The name of the weights file, which cells that share a training have in common."""
    source_code: str
    """The fingerprint of the method's class."""
    checkpoint_seconds: float
    inputs: list[tuple[str, str]]

    @property
    def cell(self) -> Cell:
        return self.experiment.cell

    @property
    def changes(self) -> list[str]:
        return [f"{key}={self.cell.settings[key]}" for key in self.changed if key != "steps"]

    @property
    def title(self) -> str:
        cell = self.cell
        return " ".join([cell.method, *self.changes, str(cell.task), f"seed {cell.seed}"])


def check_names(suite: Suite, listed: list[str], flags: settings.Layer) -> None:
    """All that can be checked without the data. `listed` are the methods before any override."""
    everyone = []
    for names, tasks, own in suite.grids():
        methods = [lookup(name) for name in names]
        everyone += methods
        for method, shape in product(methods, _shapes(tasks, suite.protocol)):
            _check_protocol(method, shape, suite.protocol)
        settings.check(own, methods)
    if suite.settings:
        settings.check(
            suite.settings, [*everyone, *(e for e in entries().values() if e.name in listed)]
        )
    settings.check(flags, everyone)
    for name in sorted(suite.trials.keys() - {*entries(), *listed, *suite.settings}):
        raise unknown("method under trials:", name, entries())


def plan(suite: Suite, flags: settings.Layer, bank: Bank, device: torch.device) -> list[Planned]:
    compute = choose_compute(device, suite)
    code: Callable[[type], str] = cache(fingerprint)
    cells: dict[str, Planned] = {}
    for method, shape, values in combinations(suite, flags):
        defaults = method.defaults(task_of(bank, suite.protocol, shape))
        config = validate(method.cls.Config, {**defaults, **values}, method.name)
        _check_fits(bank, shape, config)
        resolved = config.model_dump(mode="json")
        usual = method.cls.Config(**defaults).model_dump(mode="json")
        inputs = method.cls.inputs(config)
        changed = [key for key in resolved if resolved[key] != usual[key]]
        options = _inputs(suite, bank, method.cls)
        for seed in suite.seeds:
            cell = Cell(
                dataset=Dataset(name=bank.name, digest=bank.digest, synthetic=bank.synthetic),
                protocol=suite.protocol,
                task=shape,
                method=method.name,
                settings=resolved,
                seed=seed,
                test=_test(suite, bank, shape),
                validation=Validation(
                    times=suite.validations,
                    episodes=suite.validation_episodes,
                    test_curve=suite.test_curve,
                ),
                compute=compute,
                code=digest(code(method.cls), inputs),
                trials=suite.trials.get(method.name, 0),
            )
            experiment = Experiment(cell, method.cls, bank, device)
            source = experiment.source()
            weights = (
                _weights_name(source, code(source.cls) + inputs) if is_trained(config) else None
            )
            cells.setdefault(
                cell.key,
                Planned(
                    experiment,
                    changed,
                    weights,
                    code(method.cls),
                    suite.checkpoint_seconds,
                    options,
                ),
            )
    return list(cells.values())


def combinations(
    suite: Suite, flags: settings.Layer
) -> Iterator[tuple[Registration, Shape, Mapping[str, object]]]:
    budget = suite.model_dump(include={"steps", "quarter_turns"}, exclude_none=True)
    for names, tasks, own in suite.grids():
        for shape, method in product(_shapes(tasks, suite.protocol), map(lookup, names)):
            for values in settings.expand([budget, suite.settings, own, flags], method, shape):
                yield method, shape, values


def _inputs(suite: Suite, bank: Bank, cls: type) -> list[tuple[str, str]]:
    def name(given: str) -> str:
        own = Path(os.path.abspath(given)).name  # noqa: PTH100
        return given if given in DATASETS else f"./{own}" if own in DATASETS else own

    data = {"dataset": suite.dataset or bank.name, "test-dataset": suite.test_dataset}
    options = suite.model_dump(include=set(Options.model_fields), exclude_defaults=True)
    return [
        *(("plugin", path.name) for path in plugin_files([cls]).values()),
        *((option, name(given)) for option, given in data.items() if given),
        *(("set", f"{key}={json.dumps(value)}") for key, value in options.items()),
    ]


def _shapes(tasks: list[str], protocol: str) -> list[Shape]:
    return [s.online() if protocol == "online" else s for s in map(Shape.parse, tasks)]


def _test(suite: Suite, bank: Bank, shape: Shape) -> Test:
    queries = min(suite.queries, bank.fewest_images("test") - shape.shots)
    queries = queries if suite.protocol == "episodic" else 1
    return Test(episodes=suite.episodes, queries=queries, seed=suite.eval_seed, traces=suite.traces)


def _weights_name(source: Experiment, code: str) -> str:
    cell = source.cell
    unused = {"method", "settings", "code", "trials"} | (
        set() if cell.validation.test_curve else {"test"}
    )
    key = digest(cell.model_dump(exclude=unused), source.config.model_dump(mode="json"), code)
    return f"{key}.safetensors"


def _check_fits(bank: Bank, shape: Shape, config: Settings) -> None:
    images = math.ceil(shape.length / shape.ways) or shape.shots + 1
    try:
        bank.require("test", shape.ways, images)
        if isinstance(config, Training):
            bank.require("val", shape.ways, images)
            bank.require("train", shape.ways, images, config.quarter_turns)
    except InputError as error:
        raise InputError(f"{shape}: {error}") from None


def _check_protocol(method: Registration, shape: Shape, protocol: str) -> None:
    if protocol != "episodic" and not method.cls.has("step"):
        able = [name for name, entry in entries().items() if entry.cls.has("step")]
        raise InputError(
            f"{method.name} has no `step`, so it cannot run the {protocol} protocol. "
            f"Choose with --method from: {', '.join(name for name in able if ':' not in name)}."
        )
    if shape.length and protocol != "online":
        raise InputError(f"{shape} is an online task. Add --protocol online, or write it as 5w1s.")
    if shape.strings and shape.ways > LETTERS**LETTERS:
        raise InputError(f"{shape}: there are only {LETTERS**LETTERS} strings. Use fewer ways.")
