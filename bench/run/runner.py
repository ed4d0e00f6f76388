"""`run`: from a suite to a leaderboard."""

import logging
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd

from kshotbench.bench.cell.hardware import choose_device, environments, usual_jobs
from kshotbench.bench.report.api import Leaderboard
from kshotbench.bench.report.selection import RESULTS
from kshotbench.bench.run import grid
from kshotbench.bench.run.execution import Execution
from kshotbench.bench.run.executors import Crew, Executor, Local
from kshotbench.bench.run.worker_setup import Setup
from kshotbench.bench.spec import settings, suite_files
from kshotbench.bench.spec import suite as suites
from kshotbench.console import messages
from kshotbench.datasets import catalog
from kshotbench.datasets.bank import Bank
from kshotbench.datasets.custom.pairs import from_pairs
from kshotbench.datasets.options import Options
from kshotbench.errors import DataUnavailable, InputError, RunFailed
from kshotbench.files import sweep
from kshotbench.methods.contract.discovery import load_plugin

log = logging.getLogger("kshotbench")


def run(
    suite: str | Path = "quick",
    *,
    methods: Sequence[str] | None = None,
    tasks: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    dataset: object = None,
    test_dataset: str | Path | None = None,
    protocol: str | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    settings: Mapping[str, object] | None = None,
    plugins: Sequence[str | Path] = (),
    device: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Train and score a suite, write its leaderboard under `out`, and return it as a tidy table.

    `suite` is a built-in name or a TOML file, and the other arguments override it. `dataset` is a
    name, a path, a torch dataset of (image, label) pairs, or the result of `from_pairs`. Bad input
    raises `InputError` before any training. If cells fail, the rest finish, and then `RunFailed`
    is raised.
    """
    options = {"methods": methods, "tasks": tasks, "seeds": seeds, "protocol": protocol}
    budgets = {
        "steps": steps,
        "episodes": episodes,
        "test_dataset": test_dataset and str(test_dataset),
    }
    with messages(quiet):
        given = {**options, **budgets, **(settings or {})}
        board = prepare(suite, given, dataset, plugins, device, jobs, out, scheduler).execute()
    if board.failures:
        raise RunFailed("\n".join(map(str, board.failures)))
    return board.frame


@dataclass(frozen=True)
class Run:
    cells: list[grid.Planned]
    jobs: int | None
    out: Path
    scheduler: str | None
    suite: suites.Suite
    flags: settings.Layer

    @property
    def local_jobs(self) -> int:
        return self.jobs or usual_jobs(self.cells[0].experiment.device, self.cells[0].cell.compute)

    def connect(self) -> Executor:
        setup, experiment = Setup.of(self.cells), self.cells[0].experiment
        if not self.scheduler:
            crew = Crew(pickle.dumps(setup), environments(experiment.device))
            return Local(crew, self.local_jobs, self.out.resolve(), self.suite.timeout)
        from kshotbench.bench.run.cluster import Cluster, Supplies

        supplies = Supplies(experiment.bank.pixels, setup, setup.files(self.cells))
        return Cluster(self.scheduler, supplies, self.jobs, self.out, self.suite.timeout)

    def claim(self) -> None:
        """Make the results folder, or refuse it."""
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.out).close()
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.out}: {error.strerror}. Choose another folder with --out."
            ) from None
        sweep(self.out)

    def execute(self) -> Leaderboard:
        self.claim()
        execution = Execution(self.cells, self.out)
        execution.run(self.connect)
        board = Leaderboard.of(list(execution.results.values()), execution.failed)
        board.write(self.out)
        log.info("The leaderboard and the records are in %s", self.out)
        return board


def prepare(
    name: str | Path | suites.Suite,
    options: Mapping[str, object],
    dataset: object,
    plugins: Sequence[str | Path],
    device: str | None,
    jobs: int | None,
    out: str | Path | None,
    scheduler: str | None = None,
) -> Run:
    """Check the whole grid. `options` are keys of the suite, or else settings of the methods."""
    given = {key: value for key, value in options.items() if value is not None}
    own = suites.Suite.model_fields.keys() - {"steps"}
    flags = settings.nest({key: value for key, value in given.items() if key not in own})
    written = name if isinstance(name, suites.Suite) else suite_files.read(name)
    added = [method for file in plugins for method in load_plugin(file) if ":" not in method]
    suite = suites.override(written, {key: value for key, value in given.items() if key in own})
    if "methods" not in given and str(name) in suite_files.built_in():
        suite = suite.model_copy(update={"methods": [*suite.methods, *added]})
    grid.check_names(suite, written.methods, flags)
    if jobs is not None and jobs < 1:
        raise InputError(f"Cannot run {jobs} jobs at a time. Give 1 or more.")
    if scheduler and not find_spec("distributed"):
        raise InputError('--scheduler needs Dask. Install the extra: pip install ".[dask]".')
    target = choose_device(device, remote=bool(scheduler))
    bank, source = _bank(suite, dataset)
    suite = suite.model_copy(update={"dataset": source})
    cells = grid.plan(suite, flags, bank, target)
    folder = Path(out).expanduser() if out else RESULTS / Path(str(name)).stem
    return Run(cells, jobs, folder, scheduler, suite, flags)


def _bank(suite: suites.Suite, dataset: object) -> tuple[Bank, str | None]:
    """The data, and the name or path that it was loaded by, if it has one."""
    options = suite.options()
    bank, source = _training_bank(suite.dataset if dataset is None else dataset, options)
    if suite.test_dataset:
        bank = catalog.tested_on(bank, suite.test_dataset, options)
    return bank, source


def _training_bank(dataset: object, options: Options) -> tuple[Bank, str | None]:
    if isinstance(dataset, str | Path):
        return catalog.load(str(dataset), options), str(dataset)
    if dataset is not None:
        own = dataset if isinstance(dataset, Bank) else from_pairs(dataset, size=options.image_size)
        return catalog.resized(own, options), None
    try:
        return _training_bank("omniglot", options)
    except DataUnavailable as error:
        log.warning("%s Running on the synthetic dataset `glyphs` instead of Omniglot.", error)
        return _training_bank("glyphs", options)
