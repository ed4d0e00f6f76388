"""What a worker does with a cell: train it if need be and score it, or time it."""

import platform
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path

import torch

from kshotbench.bench import weights
from kshotbench.bench.audit import independence
from kshotbench.bench.audit.leak import refuse_leak
from kshotbench.bench.experiment import Experiment
from kshotbench.bench.fingerprint import fingerprint
from kshotbench.bench.grid import Planned
from kshotbench.bench.hardware import describe
from kshotbench.bench.records import History, Origin, Record, Trace
from kshotbench.bench.timing import measure
from kshotbench.methods.base import Method
from kshotbench.methods.discovery import execute
from kshotbench.methods.traces import recording

Report = Callable[[float], None]


def set_up(plugins: Mapping[str, Path], expected: Mapping[str, str]) -> None:
    """Load the methods in a new worker, which must not store new code's scores under the old.

    `expected` has the fingerprint of each class, by "module:name".
    """
    for name, path in plugins.items():
        execute(name, path)
    for place, code in expected.items():
        module, _, name = place.partition(":")
        if fingerprint(attrgetter(name)(import_module(module))) != code:
            raise RuntimeError(f"The code of {name} changed during the run. Run it again.")


def score_cell(planned: Planned, out: Path, report: Report) -> Record:
    experiment = planned.experiment
    model, history, new = _trained(planned, out, report)
    before = independence.snapshot(model)
    untouched = deepcopy(model.state_dict())
    origin = _origin(experiment, experiment.choose(model))
    if new:
        weights.save(untouched, history, origin, new)
    scores = experiment.test(model)
    refuse_leak(scores, experiment.task)
    return Record(
        cell=planned.cell,
        changed=planned.changed,
        origin=origin,
        outside_data=model.outside_data,
        transductive=model.transductive or planned.cell.protocol == "sequential",
        audit=[independence.FAULTS[key] for key in independence.faults(experiment, model, before)],
        parameters=model.parameter_count(),
        weights=planned.weights,
        history=history,
        scores=scores,
        traces=_traces(experiment, model) if planned.cell.test.traces else [],
        provenance={
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "hardware": describe(experiment.device, planned.cell.compute),
            "python": platform.python_version(),
            **{name: version(name) for name in ("kshotbench", "torch", "numpy")},
        },
    )


def time_cell(planned: Planned, record: Record, out: Path, report: Report) -> Record:
    model, *_ = _trained(planned, out, report)
    model.config = type(model.config)(**record.origin.settings)
    return record.model_copy(update={"speed": measure(planned.experiment, model)})


def _origin(experiment: Experiment, chosen: Mapping[str, float]) -> Origin:
    cell, bank = experiment.cell, experiment.bank
    return Origin(
        method=cell.method,
        settings={**cell.settings, **chosen},
        protocol=cell.protocol,
        task=cell.task,
        train_classes=experiment.task.train_classes,
        image_shape=bank.pixels.image_shape,
        inverted=bank.inverted,
        filtered=bank.filtered,
    )


@torch.no_grad()
def _traces(experiment: Experiment, model: Method) -> list[Trace]:
    feed, keys = experiment.held_out("test", 1)
    with recording() as series:
        feed.ask(model.eval(), keys)
    return [Trace(title=title, **asdict(own)) for title, own in series.items()]


def _trained(planned: Planned, out: Path, report: Report) -> tuple[Method, History, Path | None]:
    """The model, its history, and where to store its weights if they are new."""
    model = planned.experiment.build()
    if not planned.weights:
        return model, History(), None
    path = out / "weights" / planned.weights
    if history := weights.history_of(path):
        weights.load(model, path)
        return model, history, None
    source = planned.experiment.source()
    learner = source.build()
    history = source.train(learner, report)
    model.load_state_dict(learner.state_dict())
    return model, history, path
