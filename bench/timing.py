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
"""Timing goes on until both are reached."""


def measure(experiment: Experiment, model: Method) -> Speed:
    """This trains `model` further, so it is of no use afterwards."""
    device = experiment.device
    size = episodes_at_once(experiment.held_out("test", 1)[0])
    feed, keys = experiment.held_out("test", min(size, experiment.cell.test.episodes))
    evaluation = len(keys) / _seconds(lambda: score(model, feed, keys), device)
    training = None
    if is_trained(experiment.config):
        trainer, config, task = experiment.trainer(model.train()), model.config, experiment.task
        training = config.batch / _seconds(lambda: trainer.step(0), device)
        if model.has("classify"):
            training /= task.length or task.ways * (task.shots + config.train_queries)
    return Speed(
        hardware=describe(device, experiment.cell.compute),
        train_episodes_per_s=training,
        eval_episodes_per_s=evaluation,
    )


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    def once() -> float:
        began = perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return perf_counter() - began

    once()
    times: list[float] = []
    while len(times) < REPEATS or sum(times) < SECONDS:
        times.append(once())
    return median(times)
