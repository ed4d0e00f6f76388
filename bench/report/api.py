"""`report`: from records to a leaderboard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pandas as pd

from kshotbench.bench.failures import Failure
from kshotbench.bench.failures import load_all as load_failures
from kshotbench.bench.records import Record, load_all
from kshotbench.bench.report import formats
from kshotbench.bench.report.entries import gather
from kshotbench.bench.report.frame import tidy
from kshotbench.bench.report.layout import Table
from kshotbench.bench.report.tables import tables
from kshotbench.errors import InputError, unknown
from kshotbench.files import digest, write_text

RESULTS = Path("results/local")


def report(*folders: str | Path) -> pd.DataFrame:
    """The tidy table of all the records under `folders`, by default `results/local`."""
    return Leaderboard.read([Path(folder) for folder in folders]).frame


class Leaderboard:
    def __init__(self, records: Sequence[Record], failures: Sequence[Failure] = ()) -> None:
        self.entries = gather(records)
        self.frame = tidy(self.entries, failures)
        self.failures = failures

    @classmethod
    def read(cls, folders: Sequence[Path]) -> Self:
        folders = folders or [RESULTS]
        records = load_all(folders)
        failures = load_failures(folders, records)
        if not records and not failures:
            where = ", ".join(map(str, folders))
            raise InputError(f"There are no records in {where}. Run `kshotbench run` to make some.")
        return cls(records, failures)

    def render(self, form: str) -> str:
        if form == "csv":
            return formats.csv(self.frame)
        writers = {"table": formats.terminal, "md": formats.markdown}
        if form not in writers:
            raise unknown("format", form, [*writers, "csv"])
        every = list(tables(self.frame))
        if self.failures:
            rows = [
                [f.cell.method, str(f.cell.task), str(f.cell.seed), f.cause] for f in self.failures
            ]
            notes = [f"Traceback: {failure.traceback}" for failure in self.failures]
            every.append(Table("Failed cells", ["method", "task", "seed", "cause"], rows, 4, notes))
        return writers[form](every)

    def write(self, out: Path) -> None:
        """The tables and figures of one run."""
        for form in ("md", "csv"):
            write_text(out / f"leaderboard.{form}", self.render(form))
        drawn = out / ".drawn"
        content = digest(self.render("csv"), [r.cell.key for e in self.entries for r in e.records])
        current = drawn.exists() and drawn.read_text() == content
        if not (current and (out / "leaderboard.png").exists()):
            drawn.unlink(missing_ok=True)
            self._draw(out)
            write_text(drawn, content)

    def _draw(self, out: Path) -> None:
        from kshotbench.bench.report import curves, figures  # Seaborn is slow to import.

        for name in ("leaderboard.png", "curves.png"):
            (out / name).unlink(missing_ok=True)
        if self.entries:
            figures.leaderboard(self.frame, out / "leaderboard.png")
        if any(entry.first.history.curve for entry in self.entries):
            draw = curves.instances if "instance" in self.frame else curves.learning
            draw(self.entries, out / "curves.png")
        for entry in self.entries:
            path = out / "traces" / f"{entry.cell.stem}.png"
            if entry.first.traces and not path.exists():
                curves.traces(entry.first, path)
