"""What is tuned: each method of a suite, with its tasks, its fixed settings and its free ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kshotbench.bench.report.entries import group
from kshotbench.bench.run import grid
from kshotbench.bench.run.resolving import resolve
from kshotbench.bench.spec import settings
from kshotbench.bench.spec.suite import Grid, Suite
from kshotbench.datasets.bank import Bank
from kshotbench.errors import InputError
from kshotbench.methods.contract.base import AUGMENTATIONS
from kshotbench.methods.contract.registry import Registration
from kshotbench.methods.contract.search import Among, Between, space

Values = Mapping[str, object]


@dataclass(frozen=True)
class Subject:
    method: Registration
    fixed: dict[str, Values]
    """What the suite and the options set, by task."""
    ignored: set[str] = field(default_factory=set)
    """The settings that have no effect on any task, or only on a shared encoder. None is tuned."""

    @property
    def space(self) -> dict[str, Between | Among]:
        given = self.ignored.union(*self.fixed.values())
        return {key: own for key, own in space(self.method.cls.Config).items() if key not in given}

    def table(self, values: Values) -> dict[str, Any]:
        """Its table in a suite's settings. What all its tasks have in common is said once."""
        first, *rest = self.fixed.values()
        common = {k: v for k, v in first.items() if all(k in own and own[k] == v for own in rest)}
        apart = {
            t: {k: v for k, v in own.items() if k not in common} for t, own in self.fixed.items()
        }
        return {**common, **values, **{task: own for task, own in apart.items() if own}}


def subjects_of(suite: Suite, flags: settings.Layer, bank: Bank) -> list[Subject]:
    found: dict[str, Subject] = {}
    for method, shape, values in grid.combinations(suite, flags):
        resolved = resolve(method, grid.train_task(suite) or shape, values, bank, suite.protocol)
        config = resolved.config
        typed = config.model_dump(mode="json", include=set(values))
        # In a suite, a bare list would be a sweep and a bare table a scope.
        values = {k: [v] if isinstance(v, list | dict) else v for k, v in typed.items()}
        shared = AUGMENTATIONS if getattr(config, "freeze_encoder", False) else ()
        untuned = {*resolved.ignored, *shared}
        subject = found.setdefault(method.name, Subject(method, {}, untuned))
        subject.ignored.intersection_update(untuned)
        fixed = subject.fixed
        if fixed.setdefault(str(shape), values) != values:
            raise InputError(
                f"{method.name} has several sets of settings at {shape}. Tuning gives it one, so "
                "leave out the sweep."
            )
    return list(found.values())


def as_suite(base: Suite, subjects: Sequence[Subject], values: Mapping[str, Values]) -> Suite:
    """`base` for just these methods, each with its fixed settings and `values` written out."""
    by_tasks = group(subjects, lambda subject: tuple(subject.fixed))
    grids = [
        Grid(methods=[subject.method.name for subject in own], tasks=list(tasks))
        for tasks, own in by_tasks.items()
    ]
    tables = {own.method.name: own.table(values.get(own.method.name, {})) for own in subjects}
    changes = {
        **{"methods": grids[0].methods, "tasks": grids[0].tasks, "also": grids[1:]},
        **{"settings": {name: own for name, own in tables.items() if own}, "steps": None},
    }
    return base.model_copy(update=changes)
