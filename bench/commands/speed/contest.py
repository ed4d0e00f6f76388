"""One cell against its baseline: the same work for both, timed in turns in one process."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from kshotbench.bench.cell import memory, timing
from kshotbench.bench.cell.experiment import Experiment, is_trained
from kshotbench.bench.cell.timing import Call, Workload
from kshotbench.bench.commands.speed.baselines import baseline
from kshotbench.bench.run.workers import Report
from kshotbench.methods.contract.base import Method


class Pair(NamedTuple):
    ours: Workload
    theirs: Workload
    baseline: str


def phases(experiment: Experiment) -> list[str]:
    episodic = experiment.task.protocol == "episodic"
    return [*["train"] * is_trained(experiment.config), "eval", *["adapt"] * episodic]


def pair(experiment: Experiment, phase: str) -> Pair:
    name, model, plain = baseline(experiment)
    return Pair(workload(experiment, phase), workload(plain, phase, model), name)


def workload(experiment: Experiment, phase: str, model: Method | None = None) -> Workload:
    model = ready(experiment, model)
    if phase == "train":
        return timing.training(experiment, experiment.trainer(model))
    return timing.testing(experiment, model) if phase == "eval" else _adapting(experiment, model)


def ready(experiment: Experiment, model: Method | None = None) -> Method:
    """A new model, or the one given, with the first of any settings that are left to be chosen."""
    own = experiment.build()
    model = model or own
    model.config = model.config.model_copy(update=next(iter(own.candidates()), {}))
    return model


def _adapting(experiment: Experiment, model: Method) -> Workload:
    """One support set, already on the device."""
    feed, keys = experiment.held_out("test", 1)
    support = feed.draw(keys).parts[0]
    images = feed.renderer(support.places)
    model.eval()

    @torch.no_grad()
    def adapt() -> None:
        with feed.autocast():
            model.adapt(images, support.draw.labels)
        if not images.is_cpu:
            torch.accelerator.synchronize(images.device)

    adapt()
    return Workload(adapt, 1, 1_000_000, experiment.device)


def run(experiment: Experiment, seconds: float, _: Path, report: Report) -> list[dict[str, object]]:
    return list(_rows(experiment, seconds, report))


def _rows(experiment: Experiment, seconds: float, report: Report) -> Iterator[dict[str, object]]:
    done = experiment.acceleration.model_dump(exclude={"notes"})
    for index, phase in enumerate(every := phases(experiment)):
        both = pair(experiment, phase)
        ours, theirs = timing.rates(both[:2], seconds)
        counted = workload(experiment.eager(), phase) if any(done.values()) else both.ours
        first = _operations(counted.begin) if counted.begin else 0
        operations = counted.each(_operations(counted.repeat), first)
        best = _best_rate(experiment.device, experiment.cell.compute.precision)
        yield {
            "phase": phase,
            "episodes_per_s": ours,
            "baseline": theirs,
            "ratio": ours / theirs,
            "baseline_name": both.baseline,
            "uncached_episodes_per_s": both.ours.uncached(ours),
            "inputs_per_s": ours * both.ours.inputs or None,
            "ms_per_episode": 1000 / ours,
            "peak_mib": peak_bytes(both.ours) / 2**20,
            "ceiling": best / operations if operations else None,
            **done,
            "notes": " ".join(experiment.acceleration.notes),
        }
        report((index + 1) / len(every))


def _operations(work: Call) -> int:
    with FlopCounterMode(display=False) as counter:
        work()
    return int(counter.get_total_flops())


@cache
def _best_rate(device: torch.device, precision: str) -> float:
    """Operations a second in a large matrix product."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(side, side, dtype=getattr(torch, precision), device=device)
    return timing.rates([Workload(lambda: matrix @ matrix, 2 * side**3, 1e30, device)], 0.2)[0]


def peak_bytes(own: Workload) -> int:
    return memory.peak_bytes(own.begin or own.repeat, own.device)
