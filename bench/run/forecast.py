"""`--dry-run`: the cells, which of them are done, and the time that the rest should take."""

import math
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from kshotbench.bench.cell import memory, timing
from kshotbench.bench.cell.checkpoints import position_of
from kshotbench.bench.cell.experiment import Experiment, is_trained
from kshotbench.bench.run.execution import stored
from kshotbench.bench.run.grid import Planned
from kshotbench.methods.contract.discovery import explain

PROBING_SECONDS = 10
"""After this long, a cell is judged by the nearest kind that has been timed."""
SECONDS_FOR_A_METHOD = 3
"""Each method adds this much to that time, for the cells that have no such kind. Any that are left
after it are not judged at all."""
LARGEST_STEP, LARGEST_TEST = 2**23, 2**24
"""In input values. A larger step is not tried, and a test is timed on no more than this."""


class Cost(NamedTuple):
    """Seconds for each input that the method is handed."""

    testing: float
    training: float


def forecast(cells: Sequence[Planned], out: Path | None, jobs: int) -> Iterator[str]:
    """The estimate comes from a few steps of each kind of cell, timed here and now.

    Without a results folder, nothing counts as done.
    """
    methods = {planned.cell.method for planned in cells}
    costs, counted, seconds = _Costs(len(methods)), set[str](), []
    waiting = {id(planned) for planned in cells if not (out and stored(planned, out))}
    for planned in cells:
        if id(planned) not in waiting:
            yield f"done   {'':>8}  {planned.title}"
            continue
        experiment = planned.experiment
        try:
            total = planned.cell.test.episodes * costs.episode(experiment)
            stages = {
                planned.pretrained: experiment.pretraining,
                planned.weights: experiment.source,
            }
            for name in set(planned.files) - counted:
                if not (planned.cell.model or (out and (out / "weights" / name).exists())):
                    done = position_of(out / "checkpoints" / name).step if out else 0
                    total += costs.training(stages[name](), done)
        except _Unknown as error:
            yield f"to do  {'?':>8}  {planned.title}: {error}"
            continue
        counted.update(planned.files)
        seconds.append(total)
        yield f"to do  {_clock(total):>8}  {planned.title}"
    left = max([sum(seconds) / jobs, *seconds])
    if untimed := len(waiting) - len(seconds):
        yield f"At least {_clock(left)} left, as {untimed:,} cells could not be timed."
    else:
        yield f"About {_clock(left)} left, with {jobs} at a time on this machine."


class _Unknown(Exception):
    pass


class _Costs:
    """Cells that differ only in their budget, or in settings that are fractions, are one kind."""

    def __init__(self, methods: int) -> None:
        self.patience = PROBING_SECONDS + SECONDS_FOR_A_METHOD * methods
        self.timed: dict[tuple[object, ...], Cost | str] = {}
        self.spent = 0.0

    def episode(self, experiment: Experiment) -> float:
        load = memory.loads(experiment)[0]
        return self._of(experiment).testing * load.inputs / load.episodes

    def training(self, stage: Experiment, done: int) -> float:
        if not is_trained(stage.config):
            return 0
        validation, step = stage.cell.validation, memory.loads(stage)[-1]
        updates = (stage.config.steps - done) * step.inputs * self._of(stage).training
        return updates + validation.times * validation.episodes * self.episode(stage)

    def _of(self, experiment: Experiment) -> Cost:
        cell = experiment.cell
        sizes = [v for k, v in cell.settings.items() if "steps" not in k and type(v) is not float]
        family = (cell.method, experiment.cls, experiment.task.image_shape)
        kinds = [(*family, cell.task, repr(sizes)), (*family, cell.task), family]
        nearest = next((kind for kind in kinds if kind in self.timed), None)
        if nearest is None and self.spent > self.patience:
            raise _Unknown("There was no time to try it.")
        if nearest is None or (nearest != kinds[0] and self.spent < PROBING_SECONDS):
            began = monotonic()
            cost = _probe(experiment)
            self.spent += monotonic() - began
            for kind in kinds:
                self.timed.setdefault(kind, cost)
            nearest = kinds[0]
        if isinstance(known := self.timed[nearest], str):
            raise _Unknown(known)
        return known


def _probe(planned: Experiment) -> Cost | str:
    """A quick guess, uncompiled, or why there is none."""
    experiment, loads = planned.eager(), memory.loads(planned)
    test, values = loads[0], math.prod(planned.task.image_shape)
    largest = max(test.inputs // test.episodes, loads[-1].inputs * loads[-1].training)
    if largest * values > LARGEST_STEP:
        return "It is too large to try here."
    most = max(1, LARGEST_TEST * test.episodes // (test.inputs * values))
    shorter = planned.cell.test.model_copy(
        update={"episodes": min(most, planned.cell.test.episodes)}
    )
    experiment = experiment.changed(test=shorter)
    try:
        model = experiment.build()
        (episodes,) = timing.rates([timing.testing(experiment, model)], 0.05, 1)
        cost = Cost(test.episodes / (episodes * test.inputs), 0)
        if loads[-1].training:
            steps = timing.training(experiment, experiment.trainer(model))
            step = steps.episodes / timing.rates([steps], 0.05, 1)[0]
            cost = cost._replace(training=step / loads[-1].inputs)
    except Exception as error:
        return explain(error)
    return cost


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
