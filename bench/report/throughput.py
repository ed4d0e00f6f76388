"""A record's throughput, in units that are the same for every method."""

from typing import NamedTuple

from kshotbench.bench.store.records import Record, Speed

IMAGES_OF_A_CLASS = {
    **dict.fromkeys(["omniglot", "omniglot:homework", "omniglot:santoro", "omniglot:lake"], 20),
    **{"glyphs": 20, "cifar-fs": 600, "mini-imagenet": 600},
}
"""In the built-in datasets of the releases that wrote format 1."""
WITHIN_ALPHABETS = "omniglot:lake"


class Rates(NamedTuple):
    train_inputs_per_s: float | None = None
    train_episodes_per_s: float | None = None
    eval_episodes_per_s: float | None = None
    """These three are of the whole model, its encoder included."""
    learner_train_inputs_per_s: float | None = None
    learner_eval_episodes_per_s: float | None = None
    """These two are of the learner alone, where it ran on cached features."""


def rates_of(record: Record, speed: Speed) -> Rates:
    inputs, episodes = speed.train_inputs_per_s, speed.train_episodes_per_s
    if record.format == 1 and episodes and (size := _inputs_in_an_episode(record)):
        inputs = episodes * size
    rates = Rates(inputs, episodes, speed.eval_episodes_per_s)
    if (whole := speed.uncached_train_inputs_per_s) and inputs and episodes:
        rates = Rates(whole, episodes * whole / inputs, speed.eval_episodes_per_s, inputs)
    if whole := speed.uncached_eval_episodes_per_s:
        learner = speed.eval_episodes_per_s
        rates = rates._replace(eval_episodes_per_s=whole, learner_eval_episodes_per_s=learner)
    return rates


def _inputs_in_an_episode(record: Record) -> int | None:
    """Of a training in format 1, or None if the record cannot tell.

    That format does not say whether the data made `train_ways` or `train_queries` smaller.
    """
    cell, task = record.cell, record.cell.task
    queries, ways = (int(str(cell.settings.get(k, 0))) for k in ("train_queries", "train_ways"))
    if task.length:
        return task.length
    if record.history.pretrained:
        return task.ways * (task.shots + queries)
    dataset = cell.dataset.name.partition(" to ")[0]
    images = IMAGES_OF_A_CLASS.get(dataset)
    if ways and (not images or dataset == WITHIN_ALPHABETS):
        return None
    ways = min(ways, record.origin.train_classes) or task.ways
    if cell.protocol == "sequential" or queries == 1:
        return ways * (task.shots + 1)
    return ways * min(task.shots + queries, images) if images else None
