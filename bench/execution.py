"""Running the cells that have no record yet, then timing them with the machine to themselves."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kshotbench.bench import records
from kshotbench.bench.grid import Planned
from kshotbench.bench.jobs import score_cell, set_up, time_cell
from kshotbench.bench.pool import Done, Failed, Pool, Work
from kshotbench.bench.records import Record
from kshotbench.console import bars
from kshotbench.errors import InputError
from kshotbench.files import write_text
from kshotbench.methods.discovery import plugin_files

log = logging.getLogger("kshotbench")


def title(planned: Planned) -> str:
    cell = planned.cell
    changes = [f"{key}={cell.settings[key]}" for key in planned.changed if key != "steps"]
    return " ".join([cell.method, *changes, str(cell.task), f"seed {cell.seed}"])


def stored(planned: Planned, out: Path) -> Record | None:
    path = records.path_of(planned.cell, out)
    if not path.exists():
        return None
    try:
        return records.load(path)
    except InputError:
        log.warning("%s cannot be read, so its cell runs again.", path)
        return None


@dataclass
class Execution:
    out: Path
    records: dict[str, Record] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def run(self, cells: Sequence[Planned], jobs: int) -> None:
        self.records = {p.cell.key: record for p in cells if (record := stored(p, self.out))}
        missing = sorted((p for p in cells if p.cell.key not in self.records), key=_order)
        log.info("%d of %d cells to run, %d at a time.", len(missing), len(cells), jobs)
        with Pool(_set_up(cells)) as pool:
            work = [partial(score_cell, planned, self.out) for planned in missing]
            for planned, record in self._follow(pool, "Cells", missing, work, jobs):
                log.info("%6.2f%%  %s", record.scores.accuracy, title(planned))
                for fault in record.audit:
                    log.warning("%s failed the audit. %s", title(planned), fault)
            done = [(p, self.records[p.cell.key]) for p in cells if p.cell.key in self.records]
            untimed = [(planned, record) for planned, record in done if not record.speed]
            if untimed:
                log.info("Timing the cells one at a time.")
            work = [partial(time_cell, planned, record, self.out) for planned, record in untimed]
            list(self._follow(pool, "Timing", [planned for planned, _ in untimed], work, 1))

    def _follow(
        self,
        pool: Pool,
        name: str,
        cells: Sequence[Planned],
        work: Sequence[Work[Record]],
        jobs: int,
    ) -> Iterator[tuple[Planned, Record]]:
        """Run the work of each cell under progress bars, and store what comes of it."""
        with bars() as progress:
            whole, own = progress.add_task(name, total=len(cells)), {}
            for index, event in pool.run(work, jobs, _trainings_first(cells)):
                planned = cells[index]
                if index not in own:
                    own[index] = progress.add_task(title(planned), total=1)
                if not isinstance(event, Done | Failed):
                    progress.update(own[index], completed=event.share)
                    continue
                progress.remove_task(own.pop(index))
                progress.advance(whole)
                log_file = self.out / "failures" / f"{planned.cell.stem}.txt"
                if isinstance(event, Failed):
                    write_text(log_file, event.details)
                    self.failures.append(f"{title(planned)} failed: {event.cause} See {log_file}")
                    log.warning("%s", self.failures[-1])
                else:
                    log_file.unlink(missing_ok=True)
                    records.save(event.result, self.out)
                    self.records[planned.cell.key] = event.result
                    yield planned, event.result


def _set_up(cells: Sequence[Planned]) -> Callable[[], None]:
    """Classes from a notebook or a function are sent to workers whole. The rest they import."""
    codes = {planned.experiment.cls: planned.source_code for planned in cells}
    places = {f"{cls.__module__}:{cls.__qualname__}": code for cls, code in codes.items()}
    imported = {k: v for k, v in places.items() if not re.search("^__main__:|<locals>", k)}
    return partial(set_up, plugin_files(codes), imported)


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


def _trainings_first(cells: Sequence[Planned]) -> list[int | None]:
    """For each cell, the earlier one that trains the weights that they share."""
    first: dict[str | None, int] = {}
    owners = [first.setdefault(planned.weights, index) for index, planned in enumerate(cells)]
    return [
        owner if planned.weights and owner != index else None
        for index, (planned, owner) in enumerate(zip(cells, owners, strict=True))
    ]
