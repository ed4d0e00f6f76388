"""`run`: from a suite to a leaderboard."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd

from kshotbench.bench.cell.hardware import choose_device, environments, usual_jobs
from kshotbench.bench.report.api import Leaderboard
from kshotbench.bench.report.selection import RESULTS
from kshotbench.bench.report.tables.overview import tables
from kshotbench.bench.report.writers.formats import markdown
from kshotbench.bench.run import data_plan, grid, memory_plan
from kshotbench.bench.run.execution import Execution, note_files_of_records, set_aside
from kshotbench.bench.run.executors import Crew, Executor, InThisProcess, Local
from kshotbench.bench.run.resolving import refuse_idle_options, warn_of_idle_settings
from kshotbench.bench.run.stored_model import StoredModel
from kshotbench.bench.spec import settings, suite_files
from kshotbench.bench.spec import suite as suites
from kshotbench.bench.spec.overrides import combined
from kshotbench.bench.store.records import path_of
from kshotbench.bench.store.renamed import with_new_names
from kshotbench.console import messages, show_in_notebook
from kshotbench.errors import InputError, RunFailed
from kshotbench.files import mark_results, sweep
from kshotbench.methods.contract.discovery import load_plugin

log = logging.getLogger("kshotbench")


def run(
    suite: str | Path = "quick",
    *,
    methods: Sequence[str] | None = None,
    tasks: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    dataset: object = None,
    test_dataset: str | Path | Sequence[str | Path] | None = None,
    train_task: str | None = None,
    model: str | Path | None = None,
    protocol: str | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    settings: Mapping[str, object] | None = None,
    plugins: Sequence[str | Path] = (),
    device: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
    force: bool = False,
    debug: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Train and score a suite, write its leaderboard under `out`, and return it as a tidy table.

    `suite` is a built-in name or a TOML file, and the other arguments override it. `dataset` is a
    name, a path, the result of `from_pairs`, a list of those, or a torch dataset of (input, label)
    pairs. Bad input raises `InputError` before any training. If cells fail, the rest finish, and
    then `RunFailed` is raised.
    """
    options = combined(
        settings,
        methods=methods,
        tasks=tasks,
        seeds=seeds,
        test_dataset=[str(x) if isinstance(x, Path) else x for x in data_plan.several(test_dataset)]
        or None,
        train_task=train_task,
        protocol=protocol,
        steps=steps,
        episodes=episodes,
    )
    with messages(quiet):
        plan = prepare(suite, options, dataset, plugins, device, jobs, out, scheduler, model)
        board = plan.execute(force, debug)
        show_in_notebook(lambda: markdown(tables(board, brief=True)))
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
    data: Sequence[data_plan.Data] = ()
    model: StoredModel | None = None

    @property
    def local_jobs(self) -> int:
        return self.jobs or usual_jobs(self.cells[0].experiment.device, self.cells[0].cell.compute)

    def connect(self) -> Executor:
        if self.scheduler:
            return self._cluster(self.scheduler)
        crew = Crew(environments(self.cells[0].experiment.device))
        executor = Local(crew, self.local_jobs, self.out.resolve(), self.suite.timeout)
        try:
            unfinished = [p for p in self.cells if not path_of(p.cell, self.out).exists()]
            executor.jobs = memory_plan.jobs_that_fit(unfinished, executor, chosen=bool(self.jobs))
        except BaseException:
            executor.close()
            raise
        return executor

    def _cluster(self, address: str) -> Executor:
        from kshotbench.bench.run.cluster import Cluster, Supplies

        experiments = [planned.experiment for planned in self.cells]
        banks = {bank.pixels for own in experiments for bank in (own.bank, own.test_bank)}
        banks |= {b.targets for own in experiments for b in (own.bank, own.test_bank) if b.targets}
        banks = {pixels for pixels in banks if not pixels.placeholder}
        plugins = {file.name: file for planned in self.cells for file in planned.setup.plugins}
        supplies = Supplies(banks, plugins.values())
        return Cluster(address, supplies, self.jobs, self.out, self.suite.timeout)

    def claim(self) -> None:
        """Make the results folder, or refuse it."""
        try:
            mark_results(self.out)
            TemporaryFile(dir=self.out).close()
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.out}: {error.strerror}. Choose another folder with --out."
            ) from None
        sweep(self.out)

    def execute(self, force: bool = False, debug: bool = False) -> Leaderboard:
        if debug and (self.scheduler or self.suite.timeout or (self.jobs or 1) > 1):
            raise InputError(
                "--debug runs in this process. Leave out --jobs, --scheduler and timeout."
            )
        self.claim()
        if force:
            set_aside(self.cells, self.out)
        if self.model:
            self.model.copy_into(self.out)
        execution = Execution(self.cells, self.out)
        execution.run(partial(InThisProcess, self.out.resolve()) if debug else self.connect)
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
    model: str | Path | None = None,
    dry_run: bool = False,
) -> Run:
    """Check the whole grid. `options` are keys of the suite, or else settings of the methods."""
    combined(options, dataset=dataset)
    added = [method for file in plugins for method in load_plugin(file) if ":" not in method]
    stored = StoredModel(Path(model).expanduser()) if model else None
    given = stored.options(options) if stored else options
    written = name if isinstance(name, suites.Suite) else suite_files.read(name)
    named = data_plan.several(dataset)
    of_parts: Sequence[object] = ()
    if not stored and suites.has_parts_on(written, named, given):
        of_parts, dataset = named, None
    main_only = bool(stored or (named and not of_parts))
    parts = _parts(name, written, given, added, main_only, of_parts)
    suite, flags = parts[0]
    _check_resources(suite, jobs, scheduler)
    folder = Path(out).expanduser() if out else RESULTS / Path(str(name)).stem
    target = choose_device(device, remote=bool(scheduler))
    if stored:
        cells = list(stored.cells(grid.Planner(suite, target, folder), dataset))
        return Run(cells, jobs, folder, scheduler, suite, flags, (), stored)
    data = [list(data_plan.load(part, dataset, dry_run)) for part, _ in parts]
    while True:
        planners = [grid.Planner(part, target, folder) for part, _ in parts]
        by_key = {
            planned.cell.key: planned
            for planner, (_, own_flags), pairs in zip(planners, parts, data, strict=True)
            for pair in pairs
            for planned in planner.cells(own_flags, pair)
        }
        if not note_files_of_records(by_key.values(), folder):
            break
    resolved = [cell for planner in planners for cell in planner.resolved]
    refuse_idle_options(options, suite, flags, resolved)
    if not ({"methods", "tasks", "train_task"} & options.keys() or flags or of_parts):
        for layer in (suite.settings, *(further.settings for further in suite.also)):
            warn_of_idle_settings(layer, resolved)
    every = [pair for pairs in data for pair in pairs]
    return Run(list(by_key.values()), jobs, folder, scheduler, suite, flags, every)


def _parts(
    name: str | Path | suites.Suite,
    written: suites.Suite,
    options: Mapping[str, object],
    added: Sequence[str],
    main_only: bool,
    datasets: Sequence[object],
) -> list[tuple[suites.Suite, settings.Layer]]:
    """Each part of the suite under the options, with those that are settings of its methods."""
    keys = suites.Suite.model_fields.keys() - {"steps"}
    if written.format == 1:
        options = with_new_names(dict(options))
    if counted := [key for key in options if key.startswith("trials.")]:
        trials = written.trials | {key.removeprefix("trials."): options[key] for key in counted}
        options = {key: options[key] for key in options if key not in counted} | {"trials": trials}
    in_file = {m for part in written.parts() for names, *_ in part.grids() for m in names}
    if "methods" not in options and str(name) in suite_files.built_in():
        written = written.model_copy(update={"methods": [*written.methods, *added]})
    whole = written.model_copy(update={"part": []}) if main_only else written
    overrides = {key: options[key] for key in options.keys() & keys}
    chosen = [suites.override(*pair) for pair in suites.chosen_parts(whole, overrides, datasets)]
    running = {m for part in chosen for names, *_ in part.grids() for m in names}
    nested = settings.nest({key: value for key, value in options.items() if key not in keys})
    flags = settings.with_variants(nested, running)
    chosen = [
        own.model_copy(update={"settings": settings.with_variants(own.settings, running | in_file)})
        for own in chosen
    ]
    everyone = [method for own in chosen for method in grid.check_names(own, sorted(in_file))]
    settings.check(flags, everyone)
    return [(own, flags) for own in chosen]


def _check_resources(suite: suites.Suite, jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None and jobs < 1:
        raise InputError(f"Cannot run {jobs} jobs at a time. Give 1 or more.")
    if scheduler and not find_spec("distributed"):
        raise InputError('--scheduler needs Dask. Install the extra: pip install ".[dask]".')
    if suite.tensorboard and not find_spec("tensorboard"):
        raise InputError('TensorBoard is missing. Install the extra: pip install ".[tensorboard]".')
    if suite.tensorboard and scheduler:
        raise InputError("A cluster's workers cannot write TensorBoard's files here. Turn it off.")
