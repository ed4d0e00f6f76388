"""What a worker does with a cell: train it if need be and score it, or time it."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch
from filelock import FileLock

from kshotbench.bench.cell import independence
from kshotbench.bench.cell.checkpoints import Checkpoint
from kshotbench.bench.cell.experiment import Experiment
from kshotbench.bench.cell.hardware import describe
from kshotbench.bench.cell.leak import refuse_leak
from kshotbench.bench.cell.timing import measure
from kshotbench.bench.run.grid import Planned
from kshotbench.bench.run.workers import Report
from kshotbench.bench.store import weights
from kshotbench.bench.store.records import History, Origin, Record, Trace
from kshotbench.methods.contract.base import Method
from kshotbench.methods.contract.search import space
from kshotbench.methods.contract.traces import recording


def score_cell(planned: Planned, out: Path, report: Report) -> Record:
    experiment = planned.experiment
    model, history, origin, before = trained(planned, out, report)
    scores = experiment.test(model)
    refuse_leak(scores, experiment.task)
    tunable = space(experiment.cls.Config) if planned.cell.trials else {}
    return Record(
        cell=planned.cell,
        changed=planned.changed,
        tuned=[key for key in planned.changed if key in tunable],
        inputs=planned.inputs,
        origin=origin,
        outside_data=model.outside_data,
        transductive=model.transductive or planned.cell.protocol == "sequential",
        audit=[independence.FAULTS[key] for key in independence.faults(experiment, model, before)],
        parameters=model.parameter_count(),
        weights=planned.weights,
        history=history,
        scores=scores,
        traces=_traces(experiment, model) if planned.cell.test.traces else [],
        acceleration=experiment.acceleration,
        provenance={
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "hardware": describe(experiment.device, planned.cell.compute),
            **_versions(),
        },
    )


def time_cell(planned: Planned, record: Record, out: Path, report: Report) -> Record:
    model = planned.experiment.build()
    if planned.weights and weights.history_of(path := out / "weights" / planned.weights):
        weights.load(model, path)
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
        value_range=bank.value_range,
    )


@torch.no_grad()
def _traces(experiment: Experiment, model: Method) -> list[Trace]:
    feed, keys = experiment.held_out("test", 1)
    with recording() as series:
        feed.ask(model.eval(), keys)
    return [Trace(title=title, **asdict(own)) for title, own in series.items()]


def trained(
    planned: Planned, out: Path, report: Report
) -> tuple[Method, History, Origin, list[torch.Tensor]]:
    """The model with its settings chosen, and a snapshot of it from before any evaluation."""
    experiment = planned.experiment
    model = experiment.build()

    def finish(history: History) -> tuple[Method, History, Origin, list[torch.Tensor]]:
        before = independence.snapshot(model)
        return model, history, _origin(experiment, experiment.choose(model)), before

    if not planned.weights:
        return finish(History())
    path, unfinished = (out / folder / planned.weights for folder in ("weights", "checkpoints"))
    # If another run in this folder is training the same weights, this one waits and takes them.
    with FileLock(unfinished.with_suffix(".lock")):
        if not (history := weights.history_of(path)):
            source = experiment.source()
            learner = source.build()
            history = source.train(
                learner, report, Checkpoint(unfinished, planned.checkpoint_seconds)
            )
            model.load_state_dict(learner.state_dict())
            result = finish(history)
            weights.save(learner.state_dict(), history, result[2], path)
            unfinished.unlink(missing_ok=True)
            return result
    weights.load(model, path)
    return finish(history)


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("kshotbench", "torch", "numpy")}
    return {"python": platform.python_version(), **libraries}
