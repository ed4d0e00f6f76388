"""One method's search. It depends only on the scores so far, so it resumes exactly."""

from typing import NamedTuple

import optuna

from kshotbench.bench.commands.tuning.subjects import Subject, Values
from kshotbench.methods.contract.search import Among, Between

ROUND = 4
"""Trials that are proposed together. It is fixed, so that results do not depend on --jobs."""
RANDOM_TRIALS = 7


class Trial(NamedTuple):
    values: Values
    validation: float | None


class Search:
    """The first trial is the method's defaults. Then come random ones, and then TPE's."""

    def __init__(self, subject: Subject) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=RANDOM_TRIALS)
        self.subject = subject
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.trials: list[Trial] = []
        self.open: list[tuple[optuna.Trial | None, Values]] = []

    def propose(self, total: int) -> list[Values]:
        self.open = [] if self.trials else [(None, {})]
        while len(self.open) < min(ROUND, total - len(self.trials)):
            trial = self.study.ask()
            space = self.subject.space.items()
            self.open.append((trial, {key: self._draw(trial, key, own) for key, own in space}))
        return [values for _, values in self.open]

    def learn(self, scores: list[float | None]) -> None:
        for (trial, values), score in zip(self.open, scores, strict=True):
            self.trials.append(Trial(values, score))
            if trial:
                self.study.tell(trial, score or 0)

    @property
    def best(self) -> Trial:
        """Of equals, the first."""
        return max(self.trials, key=lambda trial: trial.validation or 0)

    def _draw(self, trial: optuna.Trial, key: str, among: Between | Among) -> object:
        if isinstance(among, Among):
            return trial.suggest_categorical(key, among.choices)
        if self.subject.method.cls.Config.model_fields[key].annotation is int:
            return trial.suggest_int(key, int(among.low), int(among.high), log=among.log)
        value = trial.suggest_float(key, among.low, among.high, log=among.log)
        step = value if among.log else among.high - among.low
        rounded = round(value, 2 - int(f"{step:e}".partition("e")[2]))  # To three figures.
        return float(min(max(rounded, among.low), among.high))
