"""`--dry-run`: the cells, which of them are done, and the time that the rest should take."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from kshotbench.bench.cell import timing
from kshotbench.bench.cell.checkpoints import position_of
from kshotbench.bench.cell.experiment import Experiment, is_trained
from kshotbench.bench.run.execution import stored
from kshotbench.bench.run.grid import Planned
from kshotbench.methods.contract.discovery import explain


def forecast(cells: Sequence[Planned], out: Path, jobs: int) -> Iterator[str]:
    """The estimate comes from a few steps of each kind of cell, timed here and now."""
    costs: dict[str, tuple[float, float]] = {}
    counted: set[str | None] = {None}
    seconds = []
    for planned in cells:
        cell = planned.cell
        if stored(planned, out):
            yield f"done   {'':>8}  {planned.title}"
            continue
        try:
            step, episode = costs[cell.pool] = costs.get(cell.pool) or _probe(planned.experiment)
        except Exception as error:
            yield f"to do  {'?':>8}  {planned.title}: {explain(error)}"
            continue
        own = cell.test.episodes * episode
        if planned.weights not in counted and not (out / "weights" / str(planned.weights)).exists():
            done = position_of(out / "checkpoints" / str(planned.weights)).step
            own += (int(str(cell.settings["steps"])) - done) * step
            own += cell.validation.times * cell.validation.episodes * episode
        counted.add(planned.weights)
        seconds.append(own)
        yield f"to do  {_clock(own):>8}  {planned.title}"
    left = max([sum(seconds) / jobs, *seconds])
    yield f"About {_clock(left)} left, with {jobs} at a time on this machine."


def _probe(planned: Experiment) -> tuple[float, float]:
    """A quick guess at the seconds of a training step and of a test episode, uncompiled."""
    experiment = planned.eager()
    model = experiment.build()
    (tested,) = timing.rates([timing.testing(experiment, model)], 0.05, 1)
    if not is_trained(experiment.config):
        return 0, 1 / tested
    steps = timing.training(experiment, experiment.trainer(model))
    return steps.episodes / timing.rates([steps], 0.05, 1)[0], 1 / tested


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
