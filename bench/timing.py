"""Throughput: warm, with sampling included, from the median of repeated steps."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

import torch

from kshotbench.bench.experiment import Experiment, is_trained
from kshotbench.bench.hardware import describe
from kshotbench.bench.records import Speed
from kshotbench.bench.scoring import episodes_at_once, score
from kshotbench.methods.base import Method

SECONDS, REPEATS = 0.25, 5
"""Timing goes on for both, but no longer than the cell's own work takes, repeats aside."""


def measure(experiment: Experiment, model: Method) -> Speed:
    """This trains `model` further, so it is of no use afterwards."""
    step, episode = _costs(
        experiment, model, episodes_at_once(experiment.held_out("test", 1)[0]), SECONDS, REPEATS
    )
    training, config, task = None, model.config, experiment.task
    if step:
        training = config.batch / step
        if model.has("classify"):
            training /= task.length or task.ways * (task.shots + config.train_queries)
    return Speed(
        hardware=describe(experiment.device, experiment.cell.compute),
        train_episodes_per_s=training,
        eval_episodes_per_s=1 / episode,
    )


def probe(experiment: Experiment) -> tuple[float, float]:
    """A quick guess at the seconds of a training step and of a test episode."""
    size = episodes_at_once(experiment.held_out("test", 1)[0])
    return _costs(experiment, experiment.build(), size, SECONDS / 5, 1)


def _costs(
    experiment: Experiment, model: Method, size: int, seconds: float, repeats: int
) -> tuple[float, float]:
    def cost(work: Callable[[], object], calls: float) -> float:
        _once(work, experiment.device)
        times: list[float] = []
        while len(times) < repeats or (sum(times) < seconds and len(times) < calls):
            times.append(_once(work, experiment.device))
        return median(times)

    episodes = experiment.cell.test.episodes
    feed, keys = experiment.held_out("test", min(size, episodes))
    episode = cost(lambda: score(model, feed, keys), episodes / size) / len(keys)
    if not is_trained(experiment.config):
        return 0, episode
    trainer = experiment.trainer(model.train())
    return cost(lambda: trainer.step(0), model.config.steps), episode


def _once(work: Callable[[], object], device: torch.device) -> float:
    began = perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return perf_counter() - began
