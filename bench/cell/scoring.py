"""Scoring a model on a fixed list of episodes, in memory that does not grow with their number."""

import hashlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from kshotbench.bench.cell.feature_cache import Recall
from kshotbench.bench.cell.protocols import Answers, Episodes, Feed
from kshotbench.bench.store.records import Scores
from kshotbench.datasets.episodes.keys import Keys
from kshotbench.datasets.episodes.render import pixels_in
from kshotbench.methods.contract.base import Method, Task
from kshotbench.methods.contract.per_image import looking_up
from kshotbench.methods.layers.ops import one_hot

PIXELS_AT_ONCE = {"cpu": 1800 * 28 * 28, "cuda": 20_000 * 28 * 28, "mps": 1800 * 28 * 28}
IMAGES_DRAWN = 30_000
"""About as many images are drawn at once, as indices."""
SMALLEST_INPUT = 16 * 16
"""A shorter vector counts as this many pixels, because its features are no smaller."""
INSTANCES = 10

Watch = Callable[[Episodes, Answers], None]
"""Is told of each batch of episodes once the model has answered it."""


def episodes_at_once(feed: Feed) -> int:
    return episodes_that_fit(feed.images_at_once, feed.task, feed.renderer.device)


def episodes_that_fit(images: int, task: Task, device: torch.device) -> int:
    """In one batch, if a method is handed so many images of each."""
    pixels = images * max(pixels_in(task.image_shape), SMALLEST_INPUT)
    return max(1, PIXELS_AT_ONCE[device.type] // pixels)


def recall_for(feed: Feed, keys: Keys) -> Recall:
    return Recall(feed.renderer, lambda: _blocks(feed, keys))


def _blocks(feed: Feed, keys: Keys) -> Iterator[Episodes]:
    size, task = episodes_at_once(feed), feed.task
    images = task.length or task.ways * (task.shots + feed.queries)
    return map(feed.draw, keys.split(size * max(1, IMAGES_DRAWN // (size * images))))


def inputs_in(feed: Feed, keys: Keys) -> int:
    """How many inputs an episode has, examples and queries together."""
    return sum(part.places.numel() for part in feed.draw(keys[:1]).parts)


@torch.no_grad()
def score(
    model: Method, feed: Feed, keys: Keys, recall: Recall | None = None, watch: Watch | None = None
) -> Scores:
    """A given `recall` must cover these keys, and have served no other weights."""
    model.eval()
    recall, answered = recall or recall_for(feed, keys), False

    def mark(episodes: Episodes) -> Tensor:
        nonlocal answered
        with looking_up(recall):
            answers = feed.show(model, episodes, recall.render)
        answered = answered or not answers.logits.isnan().all()
        if watch:
            watch(episodes, answers)
        return answers.correct()

    scores = tally(feed, keys, mark, feed.images_at_once)
    if not answered:
        raise FloatingPointError("All the method's logits are NaN.")
    return scores


def tally(feed: Feed, keys: Keys, mark: Callable[[Episodes], Tensor], inputs: int) -> Scores:
    """`mark` says which answers [B,Q] are right, and holds so many `inputs` of each episode."""
    fingerprint, size = hashlib.sha256(), episodes_that_fit(inputs, feed.task, keys.device)
    totals: list[int] = []
    by_instance: dict[str, list[list[int]]] = {"correct_by_instance": [], "asked_by_instance": []}
    for block in _blocks(feed, keys):
        marks = [mark(episodes) for episodes in block.split(size)]
        correct = torch.cat(marks)
        totals += correct.sum(1).tolist()
        drawn = torch.cat([indices for part in block.parts for indices in part.draw], 1)
        fingerprint.update(drawn.cpu().numpy().astype("<i8", copy=False).tobytes())
        if feed.task.protocol == "online":
            at = _instances(block.parts[-1].draw.labels, feed.task.ways)
            by_instance["correct_by_instance"] += (at & correct[..., None]).sum(1).tolist()
            by_instance["asked_by_instance"] += at.sum(1).tolist()
    return Scores(
        correct=totals,
        asked=correct.shape[1],
        fingerprint=fingerprint.hexdigest()[:16],
        **by_instance,
    )


def _instances(labels: Tensor, ways: int) -> Tensor:
    """labels [B,T] -> [B,T,INSTANCES], whether this is a label's first, second... appearance"""
    seen = one_hot(labels, labels, ways).cumsum(1)
    return seen.gather(2, labels[..., None]) == torch.arange(1, INSTANCES + 1, device=labels.device)


def accuracy_by_instance(scores: Scores) -> list[float | None]:
    correct = map(sum, zip(*scores.correct_by_instance, strict=True))
    asked = map(sum, zip(*scores.asked_by_instance, strict=True))
    return [100 * c / n if n else None for c, n in zip(correct, asked, strict=True)]
