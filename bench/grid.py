"""From a suite to its cells, all checked before any of them runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import torch

from kshotbench.bench import settings
from kshotbench.bench.experiment import Experiment, is_trained, task_of
from kshotbench.bench.fingerprint import fingerprint
from kshotbench.bench.hardware import choose_compute
from kshotbench.bench.records import Cell, Dataset, Test, Validation
from kshotbench.bench.suite import Grid, Suite, validate
from kshotbench.bench.tasks import Shape
from kshotbench.datasets.bank import SPLITS, Bank
from kshotbench.errors import InputError
from kshotbench.files import digest
from kshotbench.methods.base import Settings
from kshotbench.methods.registry import Entry, lookup

SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Planned:
    experiment: Experiment
    changed: list[str]
    """The settings that differ from the method's defaults."""
    weights: str | None
    """The name of the weights file, which cells that share a training have in common."""

    @property
    def cell(self) -> Cell:
        return self.experiment.cell


def check_names(suite: Suite, listed: list[str], flags: settings.Layer) -> None:
    """All that can be checked without the data. `listed` are the methods before any override."""
    everyone = []
    for grid in (suite, *suite.also):
        methods = [lookup(name) for name in grid.methods]
        everyone += methods
        for name in grid.tasks:
            Shape.parse(name)
        if grid is not suite:
            settings.check(grid.settings, methods)
    if suite.settings:
        settings.check(suite.settings, [*everyone, *(lookup(name) for name in listed)])
    settings.check(flags, everyone)


def plan(suite: Suite, flags: settings.Layer, bank: Bank, device: torch.device) -> list[Planned]:
    compute = choose_compute(device, suite.precision, suite.threads)
    code = cache(fingerprint)
    cells: dict[str, Planned] = {}
    for method, shape, values in _combinations(suite, flags):
        defaults = method.defaults(task_of(bank, suite.protocol, shape))
        config = validate(method.cls.Config, defaults | values, method.name)
        _check_fits(bank, shape, config)
        resolved = config.model_dump(mode="json")
        usual = method.cls.Config(**defaults).model_dump(mode="json")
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
                code=code(method.cls),
            )
            experiment = Experiment(cell, method.cls, bank, device)
            source = experiment.source()
            weights = _weights_name(source, code(source.cls)) if is_trained(config) else None
            changed = [key for key in resolved if resolved[key] != usual[key]]
            cells.setdefault(cell.key, Planned(experiment, changed, weights))
    return list(cells.values())


def _combinations(
    suite: Suite, flags: settings.Layer
) -> Iterator[tuple[Entry, Shape, Mapping[str, object]]]:
    budget = {} if suite.steps is None else {"steps": suite.steps}
    grid: Grid
    for grid in (suite, *suite.also):
        layers = [budget, suite.settings, grid.settings, flags]
        for shape in map(Shape.parse, grid.tasks):
            for method in map(lookup, grid.methods):
                for values in settings.expand(layers, method, shape):
                    yield method, shape, values


def _test(suite: Suite, bank: Bank, shape: Shape) -> Test:
    queries = min(suite.queries, bank.fewest_images("test") - shape.shots)
    return Test(episodes=suite.episodes, queries=queries, seed=suite.eval_seed, traces=suite.traces)


def _weights_name(source: Experiment, code: str) -> str:
    cell = source.cell
    unused = {"method", "settings", "code"} | (set() if cell.validation.test_curve else {"test"})
    key = digest(cell.model_dump(exclude=unused), source.config.model_dump(mode="json"), code)
    return f"{key}.safetensors"


def _check_fits(bank: Bank, shape: Shape, config: Settings) -> None:
    for split in reversed(SPLITS):
        ways, turn = shape.ways, True
        if split == "train":
            ways = getattr(config, "train_ways", 0) or ways
            turn = getattr(config, "quarter_turns", True)
        where = f"the {SPLIT_NAMES[split]} split of {bank.name}"
        classes, images = bank.most_ways(split, turn), bank.fewest_images(split)
        if ways > classes:
            raise InputError(
                f"{shape} needs {ways} classes in an episode, but {where} allows {classes}. "
                "Use fewer ways."
            )
        if shape.shots >= images:
            raise InputError(
                f"{shape} needs {shape.shots + 1} images of each class, a query included, but a "
                f"class in {where} has {images}. Use at most {images - 1} shots."
            )
