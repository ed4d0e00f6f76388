"""Intervals and paired tests that cover both training seeds and test episodes.

Scores form a table of seeds by episodes. The seeds' means and the episodes' means each give a t
interval, and the two are added in quadrature. The noise of single scores is in
both, so it is taken out of the episodes' part.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]
LEVEL = 0.05


class Sample(NamedTuple):
    """One method's scores on one task, in percent. Variances are those of `accuracy`."""

    accuracy: float
    errors: Floats
    """How far each episode is from `accuracy`, on average over the seeds."""
    seeds: int
    seed_variance: float
    noise: float
    """The part of `seed_variance` that belongs to neither a seed nor an episode."""

    @classmethod
    def of(cls, correct: ArrayLike, asked: ArrayLike) -> "Sample":
        """From counts [seeds,episodes]. If episodes ask different numbers, it is linearised."""
        hits = np.asarray(correct, dtype=float)
        totals, (seeds, episodes) = np.broadcast_to(asked, hits.shape), hits.shape
        mean = totals.mean()
        accuracy = hits.mean() / mean
        errors = (hits - accuracy * totals) * (100 / mean)
        if seeds == 1:
            return cls(100 * accuracy, errors[0], 1, 0, 0)
        by_seed, by_episode = errors.mean(1), errors.mean(0)
        rest = np.square(errors - by_seed[:, None] - by_episode).sum()
        noise = rest / ((seeds - 1) * (episodes - 1) * hits.size)
        return cls(100 * accuracy, by_episode, seeds, by_seed.var(ddof=1) / seeds, noise)

    @property
    def half_width(self) -> float:
        count = len(self.errors)
        episodes = self.errors @ self.errors / (count * (count - 1))
        parts = (episodes, count - 1, self.seed_variance, self.seeds - 1, self.noise)
        return float(Spread(*map(np.asarray, parts)).half_width(LEVEL))


class Spread(NamedTuple):
    """The variances of some estimates, with their degrees of freedom."""

    episodes: Floats
    episode_freedom: Floats
    seeds: Floats
    seed_freedom: Floats
    noise: Floats

    def half_width(self, level: float) -> Floats:
        """It is never narrower than the episodes alone would make it."""
        episode_t, seed_t = (
            t_quantile(own, level) for own in (self.episode_freedom, self.seed_freedom)
        )
        both = seed_t**2 * self.seeds + episode_t**2 * np.maximum(self.episodes - self.noise, 0)
        half: Floats = np.sqrt(np.maximum(both, episode_t**2 * self.episodes))
        return half


def t_quantile(freedom: Floats | int, level: float) -> Floats:
    """Degrees of freedom are rounded down to a tenth, so that many tests need few quantiles."""
    tenths = np.floor(np.maximum(freedom, 1) * 10 + 1e-6)
    if tenths.size < 100:
        return np.asarray(stdtrit(tenths / 10, 1 - level / 2), float)
    values = np.unique(tenths)
    return np.asarray(stdtrit(values / 10, 1 - level / 2)[values.searchsorted(tenths)], float)


class Differences(NamedTuple):
    values: Floats
    spread: Spread

    @classmethod
    def of(
        cls, samples: Sequence[Sample], exams: Sequence[str], first: ArrayLike, second: ArrayLike
    ) -> "Differences":
        """samples[first] - samples[second]. Those with the same exam are paired by episode.

        Seeds are not paired, since one seed gives two methods different weights. Their degrees of
        freedom are Welch's.
        """
        i, j = np.asarray(first), np.asarray(second)
        covariance = np.zeros((len(samples), len(samples)))
        for exam in set(exams):
            own = [index for index, name in enumerate(exams) if name == exam]
            errors = np.stack([samples[index].errors for index in own])
            covariance[np.ix_(own, own)] = (
                errors @ errors.T / errors.shape[1] / (errors.shape[1] - 1)
            )
        accuracy, count, seeds, variance, noise = np.array(
            [(s.accuracy, len(s.errors), s.seeds, s.seed_variance, s.noise) for s in samples]
        ).T
        share, both = variance**2 / np.maximum(seeds - 1, 1), variance[i] + variance[j]
        spread = Spread(
            np.maximum(covariance[i, i] + covariance[j, j] - 2 * covariance[i, j], 0),
            np.minimum(count[i], count[j]) - 1,
            both,
            both**2 / np.maximum(share[i] + share[j], 1e-300),
            noise[i] + noise[j],
        )
        return cls(accuracy[i] - accuracy[j], spread)

    @classmethod
    def joined(cls, parts: Sequence["Differences"]) -> "Differences":
        values, spreads = zip(*parts, strict=True)
        return cls(np.concatenate(values), Spread(*map(np.concatenate, zip(*spreads, strict=True))))

    def told_apart(self) -> NDArray[np.bool_]:
        """Holm's procedure: the chance of any false verdict among them is at most LEVEL."""
        found = np.zeros(len(self.values), bool)
        while len(left := np.flatnonzero(~found)):
            half = Spread(*(part[left] for part in self.spread)).half_width(LEVEL / len(left))
            if not (new := np.abs(self.values[left]) > half + 1e-9).any():
                break
            found[left[new]] = True
        return found
