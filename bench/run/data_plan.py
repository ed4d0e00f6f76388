"""The datasets of a run: for each table, what is trained on and what is tested on."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kshotbench.bench.spec.suite import Suite, listed
from kshotbench.bench.store.records import Dataset
from kshotbench.datasets import catalog
from kshotbench.datasets.bank import Bank
from kshotbench.datasets.derived import without_overlap
from kshotbench.datasets.options import Options
from kshotbench.datasets.resampling import preparation
from kshotbench.errors import DataUnavailable, InputError
from kshotbench.files import digest
from kshotbench.methods.contract.plugins import plugins_of

log = logging.getLogger("kshotbench")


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

    @property
    def dataset(self) -> Dataset:
        source = describe(self.bank)
        return crossed(source, describe(self.test_bank)) if self.test_bank else source

    def options(self, suite: Suite) -> list[tuple[str, str]]:
        """The options of `run` that give this data. A file has only its name."""
        sources = {"dataset": self.bank.name, **self.sources}
        changed = suite.model_dump(include=set(Options.model_fields), exclude_defaults=True)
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


def load(suite: Suite, dataset: object, planning: bool = False) -> Iterator[Data]:
    """Every dataset with every test dataset. `dataset` overrides the suite's."""
    options = suite.options()
    wanted = several(dataset) or listed(suite.dataset)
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
