"""Scoring a model on a fixed list of episodes."""

import hashlib
import math

import numpy as np
import torch

from kshotbench.bench.protocols import Feed
from kshotbench.bench.records import Scores
from kshotbench.datasets.keys import Ints, Keys
from kshotbench.methods.base import Method

PIXELS_AT_ONCE = {"cpu": 600 * 28 * 28, "cuda": 20_000 * 28 * 28}
INSTANCES = 10


def episodes_at_once(feed: Feed) -> int:
    pixels = feed.images_at_once * math.prod(feed.task.image_shape[1:])
    return max(1, PIXELS_AT_ONCE[feed.renderer.device.type] // pixels)


@torch.no_grad()
def score(model: Method, feed: Feed, keys: Keys) -> Scores:
    model.eval()
    marks, labels, fingerprint = [], [], hashlib.sha256()
    size, answered = episodes_at_once(feed), False
    for start in range(0, len(keys), size):
        answers = feed.ask(model, keys[start : start + size])
        answered = answered or not answers.logits.isnan().all()
        marks.append(answers.correct().cpu().numpy())
        labels.append(answers.draws[-1].labels)
        drawn = np.hstack([part for draw in answers.draws for part in draw])
        fingerprint.update(drawn.astype("<i8").tobytes())
    if not answered:
        raise FloatingPointError("All the method's logits are NaN.")
    correct = np.concatenate(marks)
    by_instance = {}
    if feed.task.protocol == "online":
        seen = np.concatenate([_appearance(part) for part in labels])
        at = seen[..., None] == np.arange(1, INSTANCES + 1)
        by_instance["correct_by_instance"] = (at & correct[..., None]).sum(1).tolist()
        by_instance["asked_by_instance"] = at.sum(1).tolist()
    return Scores(
        correct=correct.sum(1).tolist(),
        asked=correct.shape[1],
        fingerprint=fingerprint.hexdigest()[:16],
        **by_instance,
    )


def _appearance(labels: Ints) -> Ints:
    """labels [B,T] -> the how-manyth time that each one appears"""
    counts: Ints = np.tril(labels[:, :, None] == labels[:, None]).sum(-1)
    return counts


def accuracy_by_instance(scores: Scores) -> list[float | None]:
    correct = map(sum, zip(*scores.correct_by_instance, strict=True))
    asked = map(sum, zip(*scores.asked_by_instance, strict=True))
    return [100 * c / n if n else None for c, n in zip(correct, asked, strict=True)]
