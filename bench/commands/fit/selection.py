"""Choosing an encoder and a head by cross-validation, and scoring that choice without flattery.

The best of many candidates owes part of its score to luck. So the cross-validation is nested: each
fold is answered by the candidate that a cross-validation of the other folds alone would choose.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from kshotbench.bench.commands.fit.calibration import Calibration, calibrate, exact_interval
from kshotbench.bench.commands.fit.heads import Head, Problem, heads_for
from kshotbench.datasets.episodes.keys import permutation, root

FOLDS = 5
VARIANCE_INFLATION = 1.5
"""The folds share their examples, so a cross-validated accuracy varies more than that of as many
independent inputs (Bates, Hastie and Tibshirani 2023). This much more was seen on CIFAR-100."""
NUMBERS_AT_ONCE = 2**24
"""Subsets are fitted together while their logits and features take no more numbers than this."""


@dataclass(frozen=True)
class Labelled:
    labels: Tensor
    """[n]"""
    sets: Tensor
    """[n]: a number below n, which near copies share."""
    classes: int

    @cached_property
    def weights(self) -> Tensor:
        """[n]. A set of near copies counts as one example."""
        return 1 / self.sets.bincount()[self.sets]

    @cached_property
    def sizes(self) -> Tensor:
        """[N]: the sets of each class."""
        return self.labels.bincount(self.weights, self.classes).round().long()

    @cached_property
    def turns(self) -> Tensor:
        """[n]: the number of each example's set, counted on from one class to the next."""
        turns: Tensor = (self.labels * len(self.sets) + self.sets).unique(return_inverse=True)[1]
        return turns

    @cached_property
    def fold_count(self) -> int:
        return min(FOLDS, int(self.sizes.median()))

    @cached_property
    def folds(self) -> Tensor:
        """[n]. Each class is spread evenly over the folds, and near copies stay together."""
        return self.turns % self.fold_count

    def problem(self, features: Tensor, subsets: Tensor | None = None) -> Problem:
        """`subsets` [S,n] marks the examples to fit to. By default there is one, of all of them."""
        weights = self.weights[None] if subsets is None else subsets * self.weights
        return Problem(features, self.labels, weights, self.classes)

    def first_of_each_class(self, among: Tensor, count: int) -> Tensor:
        """[n] -> [n]: of the marked examples, those in each class's first `count` sets"""
        marked = torch.zeros_like(self.turns).index_fill_(0, self.turns[among], 1)
        before = marked.cumsum(0) - marked
        starts = self.sizes.cumsum(0) - self.sizes
        return among & (before[self.turns] - before[starts][self.labels] < count)

    def accuracy(self, answers: Tensor) -> float:
        return min(1, float(self.weights[answers == self.labels].sum() / self.weights.sum()))


class Answers(NamedTuple):
    """For each example: the answer, its probability, and the probability of the given label."""

    choices: Tensor
    confidence: Tensor
    of_label: Tensor

    @classmethod
    def of(cls, probabilities: Tensor, labels: Tensor) -> "Answers":
        confidence, choices = probabilities.max(1)
        return cls(choices, confidence, probabilities.gather(1, labels[:, None])[:, 0])


class Candidate(NamedTuple):
    encoder: str
    head: Head
    answers: Answers
    calibration: Calibration
    """These two are of the cross-validation on all the folds."""
    inner_losses: list[float]
    """For each fold, the loss in a cross-validation of the other folds."""


class Selection(NamedTuple):
    candidates: list[Candidate]
    best: Candidate
    answers: Answers
    """Of the nested cross-validation."""
    curve: list[tuple[float, float]]
    """The nested accuracy against the mean number of examples of a class. The last has the most."""
    interval: tuple[float, float]


def select(
    features: Mapping[str, Tensor], data: Labelled, report: Callable[[float], None]
) -> Selection:
    """`features` [n,F] are those of each encoder. `report` is told the share that is done."""
    features = {name: _in_fewer_dimensions(own) for name, own in features.items()}
    pairs = [
        (name, head)
        for name, own in features.items()
        for head in heads_for(len(own), own.shape[1], data.classes)
    ]
    candidates: list[Candidate] = []
    for name, head in pairs:

        def advance(share: float) -> None:
            report((len(candidates) + share) / (len(pairs) + 1))

        candidates.append(_cross_validate(name, head, features[name], data, advance))
    folds = range(data.fold_count)
    chosen = [min(candidates, key=lambda own: own.inner_losses[fold]) for fold in folds]
    by_fold = zip(*(candidate.answers for candidate in chosen), strict=True)
    answers = Answers(*(torch.stack(own).gather(0, data.folds[None])[0] for own in by_fold))
    shots = float(data.sizes.sum()) / data.classes * (1 - 1 / data.fold_count)
    curve = [*_with_fewer_labels(chosen, features, data, shots)]
    curve.append((shots, data.accuracy(answers.choices)))
    best = min(candidates, key=lambda own: own.calibration.loss)
    return Selection(candidates, best, answers, curve, _interval(curve, data))


def _in_fewer_dimensions(features: Tensor) -> Tensor:
    """n examples span only n dimensions, and no head's answers depend on the axes."""
    if features.shape[1] <= len(features):
        return features
    coordinates: Tensor = torch.linalg.qr(features.T, mode="r").R.T
    return coordinates


def _held_out_logits(
    head: Head, features: Tensor, data: Labelled, subsets: Tensor, asked: Tensor
) -> Iterator[Tensor]:
    """For each of the `subsets` [S,n], the logits that its fit gives the examples it is `asked`."""
    count, size = features.shape
    at_once = max(1, NUMBERS_AT_ONCE // (count * (size + data.classes)))
    for some, their_rows in zip(subsets.split(at_once), asked.split(at_once), strict=True):
        weights, biases = head.fit(data.problem(features, some))
        for weight, bias, rows in zip(weights, biases, their_rows, strict=True):
            yield features[rows] @ weight + bias


def _cross_validate(
    encoder: str, head: Head, features: Tensor, data: Labelled, report: Callable[[float], None]
) -> Candidate:
    """A fit without folds i and j serves twice: to choose for i by j, and for j by i."""
    folds = range(data.fold_count)
    pairs = list(combinations(folds, 2)) if data.fold_count > 2 else []
    left_out = [*((fold, fold) for fold in folds), *pairs]
    asked = torch.stack([(data.folds == i) | (data.folds == j) for i, j in left_out])
    logits: dict[tuple[int, int], Tensor] = {}  # By the fold to choose for, and the one answered.
    fits = _held_out_logits(head, features, data, ~asked, asked)
    for done, ((i, j), rows, own) in enumerate(zip(left_out, asked, fits, strict=True), 1):
        logits[i, j], logits[j, i] = own[data.folds[rows] == j], own[data.folds[rows] == i]
        report(done / len(left_out))
    by_fold = data.folds.argsort(stable=True)

    def inner_loss(fold: int) -> float:
        if not pairs:
            return math.inf
        rows = by_fold[data.folds[by_fold] != fold]
        inner = torch.cat([logits[fold, other] for other in folds if other != fold])
        return calibrate(inner, data.labels[rows], data.weights[rows]).loss

    outer = torch.cat([logits[fold, fold] for fold in folds])[by_fold.argsort()]
    calibration = calibrate(outer, data.labels, data.weights)
    answers = Answers.of((calibration.sharpness * outer).softmax(1), data.labels)
    return Candidate(encoder, head, answers, calibration, list(map(inner_loss, folds)))


def _with_fewer_labels(
    chosen: Sequence[Candidate], features: Mapping[str, Tensor], data: Labelled, most: float
) -> Iterator[tuple[float, float]]:
    """The accuracy of each fold's choice with at most 1, 2, 4... examples of each class."""
    counts = [2**power for power in range(32) if 1.5 * 2**power <= most]
    if not counts:
        return
    choices, used = data.labels.repeat(len(counts), 1), data.weights.new_zeros(len(counts))
    for fold, candidate in enumerate(chosen):
        asked = (data.folds == fold).expand(len(counts), -1)
        order = permutation(root("fewer labels", fold), len(data.sets))[0].to(data.sets.device)
        shuffled = replace(data, sets=order[data.sets])
        subsets = torch.stack([shuffled.first_of_each_class(~asked[0], own) for own in counts])
        fits = _held_out_logits(candidate.head, features[candidate.encoder], data, subsets, asked)
        choices[:, asked[0]] = torch.stack([logits.argmax(1) for logits in fits])
        used += (subsets * data.weights).sum(1) / (len(chosen) * data.classes)
    yield from zip(used.tolist(), map(data.accuracy, choices), strict=True)


def _interval(curve: Sequence[tuple[float, float]], data: Labelled) -> tuple[float, float]:
    """The final head is fitted to more examples than any fold's, and is likely to be better.

    So the upper end is raised by what the curve's last slope, on a logarithmic axis, promises.
    """
    *earlier, (shots, accuracy) = curve
    low, high = exact_interval(accuracy, float(data.sizes.sum()) / VARIANCE_INFLATION)
    if not earlier:
        return low, 1
    fewer, before = earlier[-1]
    slope = max(0, accuracy - before) / math.log(shots / fewer)
    return low, min(1, high + slope * math.log(data.fold_count / (data.fold_count - 1)))
