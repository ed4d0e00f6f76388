"""The heads that `fit` compares. Each is a linear layer on an encoder's features.

A head is fitted to S subsets of the n examples at once, such as the folds of a cross-validation.
`weights` [S,n] says how much each example counts in each subset, and is zero if it is left out.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

ITERATIONS = 30
"""Of L-BFGS. More change few answers."""
LARGE = 10**9
"""Examples times features times classes, above which one logistic regression is enough to try."""


class Linear(NamedTuple):
    weight: Tensor
    """[S,F,N]"""
    bias: Tensor
    """[S,1,N]"""


class Problem(NamedTuple):
    features: Tensor
    """[n,F], centred, and scaled to a mean squared length of one."""
    labels: Tensor
    """[n]"""
    weights: Tensor
    """[S,n]"""
    classes: int

    def class_weights(self) -> Tensor:
        """-> [S,N]"""
        totals = self.weights.new_zeros(len(self.weights), self.classes)
        return totals.index_add_(1, self.labels, self.weights)

    def balanced(self) -> "Problem":
        """With the same total weight, shared evenly among the classes."""
        totals = self.class_weights()
        even = totals.sum(1, keepdim=True) / (totals > 0).sum(1, keepdim=True)
        return self._replace(weights=self.weights * (even / totals.clamp(1e-9))[:, self.labels])

    def means(self) -> Tensor:
        """-> [S,N,F]"""
        sums = self.features.new_zeros(len(self.weights), self.classes, self.features.shape[1])
        sums.index_add_(1, self.labels, self.weights[..., None] * self.features)
        return sums / self.class_weights().clamp(1e-9)[..., None]


def class_means(problem: Problem, penalty: float) -> Linear:
    """The nearest mean wins. There is nothing to penalise."""
    means = problem.means().mT
    return Linear(means, -means.square().sum(1, keepdim=True) / 2)


def discriminant(problem: Problem, penalty: float) -> Linear:
    """Linear discriminant analysis: the nearest mean, discounting how examples vary in a class."""
    means = problem.means()
    residuals = (problem.features - means[:, problem.labels]) * problem.weights[..., None].sqrt()
    scatter = residuals.mT @ residuals
    scatter.diagonal(dim1=1, dim2=2).add_(penalty)
    weight = torch.cholesky_solve(means.mT, torch.linalg.cholesky(scatter))
    weight *= problem.weights.sum(1)[:, None, None]
    return Linear(weight, -(means.mT * weight).sum(1, keepdim=True) / 2)


def logistic(problem: Problem, penalty: float) -> Linear:
    """Multinomial logistic regression. `penalty` is 1 / C in scikit-learn's terms."""
    features, labels, weights, classes = problem
    count, size = features.shape
    # Whitening the features changes no solution, and lets L-BFGS find it in far fewer steps.
    variances, axes = torch.linalg.eigh(features.T @ features)
    stretch = (variances.clamp(0) / (10 * classes) + penalty).rsqrt()
    offset = features.new_full((count, 1), (10 * classes / count) ** 0.5)
    inputs = torch.cat([features @ (axes * stretch), offset], 1)
    decay = torch.cat([penalty * stretch.square(), stretch.new_zeros(1)])[:, None, None]
    rows, weights = torch.arange(count, device=labels.device), weights.T
    solution = features.new_zeros(size + 1, weights.shape[1], classes)
    optimizer = torch.optim.LBFGS(
        [solution],
        max_iter=ITERATIONS,
        history_size=8,
        tolerance_change=1e-4 * penalty**0.5,
        line_search_fn="strong_wolfe",
    )

    def loss() -> Tensor:
        """The gradient is written out, as autograd would keep several more copies of the logits."""
        scores = (inputs @ solution.flatten(1)).view(count, -1, classes).log_softmax(-1)
        total = (decay * solution.square()).sum() / 2 - (weights * scores[rows, :, labels]).sum()
        errors = scores.exp_()
        errors[rows, :, labels] -= 1
        errors *= weights[..., None]
        solution.grad = (inputs.T @ errors.flatten(1)).view_as(solution) + decay * solution
        return total

    optimizer.step(loss)
    solution = solution.transpose(0, 1)
    return Linear((axes * stretch) @ solution[:, :-1], offset[0] * solution[:, -1:])


class Head(NamedTuple):
    name: str
    solve: Callable[[Problem, float], Linear]
    penalty: float = 0

    @property
    def title(self) -> str:
        return f"{self.name} {self.penalty:g}" if self.penalty else self.name

    def fit(self, problem: Problem) -> Linear:
        """Every class counts the same. One that a subset lacks is never its answer."""
        used = problem.weights.any(0)
        features, labels, weights, classes = problem
        problem = Problem(features[used], labels[used], weights[:, used], classes)
        weight, bias = self.solve(problem.balanced(), self.penalty)
        return Linear(weight, bias.masked_fill(problem.class_weights()[:, None] == 0, -torch.inf))


def heads_for(examples: int, features: int, classes: int) -> list[Head]:
    """The first is the one to use where there are too few examples to choose."""
    penalties = [0.03] if examples * features * classes > LARGE else [0.03, 0.001]
    return [
        *(Head("logistic", logistic, penalty) for penalty in penalties),
        *(Head("discriminant", discriminant, penalty) for penalty in (1, 0.1)),
        Head("class means", class_means),
    ]
