"""Running the cells that have no record yet, then timing them with the machine to themselves."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rich.progress import TaskID

from kshotbench.bench.run.executors import Executor, Work
from kshotbench.bench.run.grid import Planned
from kshotbench.bench.run.jobs import score_cell, time_cell
from kshotbench.bench.run.workers import Done, Failed
from kshotbench.bench.store import failures, records
from kshotbench.bench.store.records import Record
from kshotbench.console import bars

log = logging.getLogger("kshotbench")


def stored(planned: Planned, out: Path) -> Record | None:
    path = records.path_of(planned.cell, out)
    try:
        return records.load(path) if path.exists() else None
    except records.Damaged:
        log.warning("%s is damaged, so its cell runs again.", path)
        return None


@dataclass
class Execution:
    cells: Sequence[Planned]
    out: Path
    results: dict[str, Record] = field(default_factory=dict)
    failed: list[failures.Failure] = field(default_factory=list)

    def run(self, connect: Callable[[], Executor]) -> None:
        self.results = {p.cell.key: record for p in self.cells if (record := stored(p, self.out))}
        missing = sorted((p for p in self.cells if p.cell.key not in self.results), key=_order)
        log.info("%d of %d cells to run.", len(missing), len(self.cells))
        if not missing and not self._untimed():
            return
        with connect() as executor:
            work = [Work(partial(score_cell, planned), planned.weights) for planned in missing]
            for planned, record in self._follow(executor, missing, work, alone=False):
                log.info("%6.2f%%  %s", record.scores.accuracy, planned.title)
                for note in record.acceleration.notes:
                    log.warning("%s: %s", planned.title, note)
                for fault in record.audit:
                    log.warning("%s failed the audit. %s", planned.title, fault)
            if untimed := self._untimed():
                log.info("Timing the cells one at a time.")
            work = [
                Work(partial(time_cell, planned, self.results[planned.cell.key]), planned.weights)
                for planned in untimed
            ]
            for _ in self._follow(executor, untimed, work, alone=True):
                pass

    def _untimed(self) -> list[Planned]:
        """One of each set of cells that differ only in their seed, if none of them is timed."""
        timed = {record.cell.pool for record in self.results.values() if record.speed}
        done = (planned for planned in self.cells[::-1] if planned.cell.key in self.results)
        return [p for pool, p in {p.cell.pool: p for p in done}.items() if pool not in timed]

    def _follow(
        self, executor: Executor, cells: Sequence[Planned], work: Sequence[Work], alone: bool
    ) -> Iterator[tuple[Planned, Record]]:
        """Run the work of each cell, and store what comes of it."""
        titles = [planned.title for planned in cells]
        for index, outcome in follow(executor, work, titles, "Timing" if alone else "Cells", alone):
            cell = cells[index].cell
            if isinstance(outcome, Failed):
                self.failed.append(failures.save(cell, outcome.cause, outcome.details, self.out))
                log.warning("%s", self.failed[-1])
            else:
                record = self.results[cell.key] = records.save(outcome.result, self.out)
                failures.clear(cell, self.out)
                yield cells[index], record


def follow(
    executor: Executor, work: Sequence[Work], titles: Sequence[str], name: str, alone: bool
) -> Iterator[tuple[int, Done | Failed]]:
    """Run work under progress bars, and yield how each piece ends by its index."""
    with bars() as progress:
        whole = progress.add_task(name, total=len(work))
        own: dict[int, TaskID] = {}
        for index, event in executor.run(work, alone):
            if isinstance(event, Done | Failed):
                if index in own:
                    progress.remove_task(own.pop(index))
                progress.advance(whole)
                yield index, event
                continue
            if index not in own:
                own[index] = progress.add_task(titles[index], total=1)
            progress.update(own[index], completed=event)


def _order(planned: Planned) -> tuple[bool, int]:
    """What needs no training first, for an early result. Then the longest, to end together."""
    settings, task = planned.experiment.config.model_dump(), planned.cell.task
    if not planned.weights:
        return False, 0
    ways = settings.get("train_ways") or task.ways
    images = task.length or ways * (task.shots + settings["train_queries"])
    if planned.experiment.cls.has("classify"):
        images = 2
    return True, -settings["steps"] * settings["batch"] * images
