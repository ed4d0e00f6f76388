"""The datasets of a run: for each table, what is trained on and what is tested on."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kshotbench.bench.spec.suite import Suite, listed
from kshotbench.bench.spec.tasks import Shape
from kshotbench.bench.store.records import Dataset
from kshotbench.datasets import adjusting, catalog
from kshotbench.datasets.bank import Bank
from kshotbench.datasets.derived import without_overlap
from kshotbench.datasets.options import Options
from kshotbench.datasets.resampling import preparation
from kshotbench.errors import DataUnavailable, InputError
from kshotbench.files import digest
from kshotbench.methods.contract.base import Method, Training
from kshotbench.methods.contract.discovery import lookup
from kshotbench.methods.contract.plugins import plugins_of

log = logging.getLogger("kshotbench")

FEW_CLASSES = 25
"""With no more classes than this, a test split of a fifth of them has at most five."""


def describe(bank: Bank) -> Dataset:
    return Dataset(name=bank.name, digest=bank.digest, synthetic=bank.synthetic)


def crossed(source: Dataset, target: Dataset) -> Dataset:
    return Dataset(
        name=f"{source.name} to {target.name}",
        digest=digest(source.digest, target.digest),
        synthetic=source.synthetic or target.synthetic,
    )


@dataclass(frozen=True)
class Data:
    bank: Bank
    test_bank: Bank | None = None
    """If the test classes are another dataset's."""
    sources: dict[str, str] = field(default_factory=dict)
    """The name or the path, if any, that was given for `dataset` and for `test_dataset`."""
    planning: bool = False
    all_classes: bool | None = None
    """What a command must say to get the same test classes, whatever else it runs."""

    @property
    def dataset(self) -> Dataset:
        source = describe(self.bank)
        return crossed(source, describe(self.test_bank)) if self.test_bank else source

    def options(self, suite: Suite) -> list[tuple[str, str]]:
        """The options of `run` that give this data. A file has only its name."""
        only_tested = "test_dataset" in self.sources and not self.test_bank
        sources = self.sources if only_tested else {"dataset": self.bank.name, **self.sources}
        changed = suite.model_dump(include=set(Options.model_fields), exclude_defaults=True)
        changed |= {} if self.all_classes is None else {"all_classes": self.all_classes}
        plugins = plugins_of(*map(catalog.DATASETS.get, sources.values()))
        return [
            *(("plugin", plugin.path.name) for plugin in plugins),
            *((key.replace("_", "-"), short_name(given)) for key, given in sources.items()),
            *(("set", f"{key}={json.dumps(value)}") for key, value in changed.items()),
        ]


def short_name(given: str) -> str:
    if given in catalog.DATASETS:
        return given
    name = Path(os.path.abspath(given)).name  # noqa: PTH100 - a link keeps its own name.
    return f"./{name}" if name in catalog.DATASETS else name


def several(dataset: object) -> Sequence[object]:
    """A list may hold several datasets, or be one dataset of (input, label) pairs."""
    if isinstance(dataset, list | tuple) and all(isinstance(x, str | Path | Bank) for x in dataset):
        return dataset
    return [] if dataset is None else [dataset]


def learns_from_other_classes(cls: type[Method]) -> bool:
    """Whether a method can be trained, or chooses settings on validation classes."""
    return issubclass(cls.Config, Training) or cls.candidates is not Method.candidates


def load(suite: Suite, dataset: object, planning: bool = False) -> Iterator[Data]:
    """Every dataset with every test dataset. `dataset` overrides the suite's."""
    methods = {name: lookup(name).cls for names, *_ in suite.grids() for name in names}
    learners = [name for name, cls in methods.items() if learns_from_other_classes(cls)]
    if suite.all_classes and learners:
        raise InputError(
            f"all_classes leaves {learners[0]} no classes to train on. Leave one of them out."
        )
    if suite.all_classes is not None and suite.test_dataset:
        raise InputError("all_classes has no effect on a test dataset. Leave it out.")
    wanted = several(dataset) or listed(suite.dataset)
    if suite.test_dataset and not wanted and not learners:
        yield from _test_datasets_alone(suite, planning)
        return
    for data in _pairs(suite, wanted, planning):
        data = replace(data, planning=planning)
        if suite.test_dataset or len(learners) == len(methods):
            yield data
        else:
            yield _with_test_classes_chosen(data, suite, bool(learners))


def _test_datasets_alone(suite: Suite, planning: bool) -> Iterator[Data]:
    """Nothing is trained, so there is no training dataset for the images to be made like."""
    options, names = suite.options(), listed(suite.test_dataset)
    for name in names:
        others = [other for other in names if other != name]
        bank = catalog.load_for_testing(name, options, planning=planning, beside=others)
        bank = adjusting.adjusted(bank, options, planning)
        yield Data(bank, None, {"test_dataset": name}, planning)


def _with_test_classes_chosen(data: Data, suite: Suite, shared: bool) -> Data:
    """For methods that train nothing. If the run is `shared` with others, all get one test."""
    bank = data.bank
    if suite.all_classes and not bank.users_own:
        raise InputError(f"all_classes is for your own data. {bank.name} has fixed test classes.")
    ways = max(Shape.parse(task).ways for _, tasks, _ in suite.grids() for task in tasks)
    is_small = bank.dealt and (len(bank.splits) <= FEW_CLASSES or ways > bank.most_ways("test"))
    if suite.all_classes or (suite.all_classes is None and is_small and not shared):
        log.info(
            "No method trains, so all %d classes of %s are tested.", len(bank.splits), bank.name
        )
        return replace(data, bank=bank.all_tested(), all_classes=True)
    return replace(data, all_classes=False) if is_small else data


def _pairs(suite: Suite, wanted: Sequence[object], planning: bool) -> Iterator[Data]:
    options = suite.options()
    for given in wanted or [None]:
        others = [*(other for other in wanted if other is not given), *listed(suite.test_dataset)]
        bank, source = _training_bank(
            given, partial(catalog.load, options=options, planning=planning, beside=others)
        )
        sources = {"dataset": source} if source else {}
        if not suite.test_dataset:
            yield Data(bank, None, sources)
        for name in listed(suite.test_dataset):
            if name == source:
                yield Data(bank, None, sources)
                continue
            target = catalog.load_for_testing(name, options, preparation(bank), planning=planning)
            check_alike(target, bank.name, bank.pixels.image_shape, bank.columns)
            yield Data(without_overlap(bank, target), target, {**sources, "test_dataset": name})


def check_alike(bank: Bank, trained: str, shape: tuple[int, ...], columns: Sequence[str]) -> None:
    """Refuse a test on inputs that are of another kind than those of the training."""
    if bank.pixels.image_shape != shape:
        raise InputError(
            f"The inputs of {trained} have the shape {shape}, and those of {bank.name} "
            f"{bank.pixels.image_shape}. They must be alike."
        )
    for ours, theirs in zip(columns, bank.columns, strict=False):
        if ours != theirs:
            raise InputError(
                f"{bank.name} has the column {theirs!r} where {trained} has {ours!r}. "
                "Give both the same columns, in the same order."
            )


def _training_bank(dataset: object, read: Callable[[object], Bank]) -> tuple[Bank, str | None]:
    if dataset is not None:
        source = str(dataset) if isinstance(dataset, str | Path) else None
        return read(dataset), source
    try:
        return _training_bank("omniglot", read)
    except DataUnavailable as error:
        log.warning("%s Running on the synthetic dataset `glyphs` instead of Omniglot.", error)
        return _training_bank("glyphs", read)
