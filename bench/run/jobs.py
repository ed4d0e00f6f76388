"""What a worker does with a cell: train it if need be and score it, or time it."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch
from torch import nn

from kshotbench.bench.cell import independence
from kshotbench.bench.cell.answer_sheet import AnswerSheet
from kshotbench.bench.cell.control import control_of
from kshotbench.bench.cell.experiment import Experiment, encoders_in
from kshotbench.bench.cell.fitted_curves import fitted_curves
from kshotbench.bench.cell.hardware import describe
from kshotbench.bench.cell.leak import refuse_leak
from kshotbench.bench.cell.timing import measure
from kshotbench.bench.run import ledger, stages
from kshotbench.bench.run.grid import Planned
from kshotbench.bench.run.workers import Report
from kshotbench.bench.store import weights
from kshotbench.bench.store.records import Record, Trace
from kshotbench.methods.contract.base import Method
from kshotbench.methods.contract.search import space
from kshotbench.methods.contract.traces import recording
from kshotbench.methods.layers.encoders import has_weights, name_of


def score_cell(planned: Planned, out: Path, report: Report) -> Record:
    experiment, model, about, before = stages.ready(planned, out, report)
    answers = AnswerSheet(experiment.test_bank, planned.cell)
    scores = experiment.test(model, answers.add)
    refuse_leak(scores, experiment.task)
    audit = [independence.FAULTS[key] for key in independence.faults(experiment, model, before)]
    tunable = space(experiment.cls.Config) if planned.cell.trials else {}
    chips = [*about.history.chips, *(about.pretraining.chips if about.pretraining else ())]
    return Record(
        cell=planned.cell,
        changed=planned.changed,
        tuned=[key for key in planned.changed if key in tunable],
        inputs=planned.inputs,
        origin=about.origin,
        encoder=encoder_name(model),
        outside_data=planned.outside_data or model.outside_data,
        transductive=model.transductive or planned.cell.protocol == "sequential",
        audit=audit,
        parameters=model.parameter_count(),
        weights=planned.weights,
        pretraining=about.pretraining,
        history=about.history,
        scores=scores,
        users_data=experiment.test_bank.users_own,
        image_sampling=answers.image_sampling(),
        confusions=answers.confusions(),
        control=control_of(experiment, model),
        traces=_traces(experiment, model) if planned.traced else [],
        fitted_curves=fitted_curves(experiment, model),
        acceleration=experiment.acceleration,
        loaded=ledger.summary(planned.setup.ledgers, out),
        provenance=provenance(describe(experiment.device, planned.cell.compute, chips)),
    )


def time_cell(planned: Planned, record: Record, out: Path, report: Report) -> Record:
    experiment = stages.in_folder(planned, out)
    model = experiment.build()
    if planned.weights and weights.history_of(path := out / "weights" / planned.weights):
        weights.load(model, path)
    model.config = type(model.config)(**record.origin.settings)
    return record.model_copy(update={"speed": measure(experiment, model)})


def encoder_name(model: Method) -> str:
    """What the model really encodes its inputs with, whatever its settings say."""
    names = sorted({name_of(encoder) for encoder in encoders_in(model)})
    if isinstance(held := getattr(model, "encoder", None), nn.Module):
        names = [name_of(held)]
    fallback = "custom" if has_weights(model) else "pixels"
    return str(getattr(model, "encoder_name", "")) or "+".join(names) or fallback


@torch.no_grad()
def _traces(experiment: Experiment, model: Method) -> list[Trace]:
    feed, keys = experiment.held_out("test", 1)
    with recording() as series:
        feed.ask(model.eval(), keys)
    return [Trace(title=title, **asdict(values)) for title, values in series.items()]


def provenance(hardware: str) -> dict[str, str]:
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return {"date": date, "hardware": hardware, **_versions()}


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("kshotbench", "torch", "numpy")}
    return {"python": platform.python_version(), **libraries}
