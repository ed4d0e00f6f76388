"""What a worker does with a cell: train it if need be and score it, or time it."""

import platform
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from kshotbench.bench import weights
from kshotbench.bench.grid import Planned
from kshotbench.bench.hardware import describe
from kshotbench.bench.records import History, Record
from kshotbench.bench.timing import measure
from kshotbench.methods.base import Method

Report = Callable[[float], None]


def score_cell(planned: Planned, out: Path, report: Report) -> Record:
    experiment = planned.experiment
    model, history = _trained(planned, out, report)
    chosen = experiment.choose(model)
    return Record(
        cell=planned.cell,
        changed=planned.changed,
        chosen=chosen,
        transductive=model.transductive,
        parameters=model.parameter_count(),
        weights=planned.weights,
        history=history,
        scores=experiment.test(model),
        provenance={
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "hardware": describe(experiment.device, planned.cell.compute),
            "python": platform.python_version(),
            **{name: version(name) for name in ("kshotbench", "torch", "numpy")},
        },
    )


def time_cell(planned: Planned, record: Record, out: Path, report: Report) -> Record:
    model, _ = _trained(planned, out, report)
    model.config = model.config.model_copy(update=record.chosen)
    return record.model_copy(update={"speed": measure(planned.experiment, model)})


def _trained(planned: Planned, out: Path, report: Report) -> tuple[Method, History]:
    if not planned.weights:
        return planned.experiment.build(), History()
    path = out / "weights" / planned.weights
    history = weights.history_of(path)
    if history is None:
        source = planned.experiment.source()
        model = source.build()
        history = source.train(model, report)
        weights.save(model, history, path)
    model = planned.experiment.build()
    weights.load(model, path)
    return model, history
