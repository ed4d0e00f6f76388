"""What is kept of a failed cell until it succeeds: the cell, the cause and the traceback."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kshotbench.bench.store.records import Cell, Record, Stored
from kshotbench.files import write_text


class Failure(Stored):
    cell: Cell
    cause: str
    traceback: Path = Path()
    """Where it is now, which is not stored."""

    def __str__(self) -> str:
        cell = self.cell
        return (
            f"{cell.method} {cell.task} seed {cell.seed} failed. {self.cause} See {self.traceback}"
        )


def _paths(cell: Cell, out: Path) -> tuple[Path, Path]:
    return out / "failures" / f"{cell.stem}.failed", out / "failures" / f"{cell.stem}.txt"


def save(cell: Cell, cause: str, details: str, out: Path) -> Failure:
    marker, traceback = _paths(cell, out)
    failure = Failure(cell=cell, cause=cause, traceback=traceback)
    write_text(traceback, details or f"{cause}\n")
    write_text(marker, failure.model_dump_json(exclude={"traceback"}))
    return failure


def clear(cell: Cell, out: Path) -> None:
    for path in _paths(cell, out):
        path.unlink(missing_ok=True)


def load_all(folders: Iterable[Path], records: Sequence[Record]) -> list[Failure]:
    """Those that have not succeeded since, on any machine or with mended code."""
    found = {}
    for path in sorted(path for folder in folders for path in folder.rglob("failures/*.failed")):
        with suppress(ValueError):
            failure = Failure.model_validate_json(path.read_bytes())
            found[failure.cell.key] = failure.model_copy(
                update={"traceback": path.with_suffix(".txt")}
            )
    if not found:
        return []
    keys = {record.cell.key for record in records}
    done = {record.cell.model_dump_json(exclude={"code"}) for record in records}
    pools = {record.cell.pool for record in records}
    return [
        failure
        for key, failure in found.items()
        if key not in keys
        and (
            failure.cell.pool in pools or failure.cell.model_dump_json(exclude={"code"}) not in done
        )
    ]
