"""`make publish`: all that a checkout shows of `results/published/`, made from its records."""

import json
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kshotbench.bench.commands import publish_learners, publish_records
from kshotbench.bench.commands.publish_rules import faults, spare_traces
from kshotbench.bench.report.api import Leaderboard
from kshotbench.bench.report.entries import pretraining_seconds
from kshotbench.bench.report.figures import gallery
from kshotbench.bench.report.tables.layout import Row, Table, span
from kshotbench.bench.report.writers import formats, page
from kshotbench.files import replacing, write_text

PUBLISHED = Path("results/published")
HEADLINE = "quick"
PAGE = Path("docs/index.html")
"""GitHub Pages can serve the folder docs/ of a branch as it is."""
KINDS = ("seconds", "accuracy", "shots")
"""Of a report's figures, those that are committed. `kshotbench report` draws them all."""
BLOCK = re.compile(r"(?<=<!-- make publish -->\n).*?(?=<!-- end -->)", re.DOTALL)


def suites() -> list[Path]:
    return sorted(path.parent for path in PUBLISHED.glob("*/records"))


def texts() -> dict[Path, str]:
    """What each file that quotes the records should hold."""
    boards = {folder.name: Leaderboard.read([folder]) for folder in suites()}
    files = {
        PUBLISHED / name / f"leaderboard.{form}": board.render(form)
        for name, board in boards.items()
        for form in ("md", "csv", "json")
    }
    files[PAGE] = page.render({HEADLINE: boards[HEADLINE], **boards})
    blocks = {
        Path("README.md"): [_for_the_readme(boards[HEADLINE].tables[0])],
        Path("docs/published.md"): [_contents(boards)],
    }
    if "learners" in boards:
        blocks[Path("docs/learners.md")] = publish_learners.tables(boards["learners"])
    if "records" in boards:
        blocks[Path("docs/records.md")] = [publish_records.table(boards["records"])]
    return files | {path: _filled(path, tables) for path, tables in blocks.items()}


def _for_the_readme(table: Table) -> Table:
    """The names and the scores alone, with the verdict and the meaning of the interval."""
    narrow = table.columns([0, *range(max(table.spare) + 1, len(table.header))])
    return replace(narrow, notes=[" ".join(table.notes[:3])])


def _filled(path: Path, tables: list[Table]) -> str:
    before, after = BLOCK.split(path.read_text("utf-8"))
    return before + formats.markdown(tables) + after


def _contents(boards: dict[str, Leaderboard]) -> Table:
    def rows() -> Iterator[Row]:
        for name, board in boards.items():
            found = [record for entry in board.entries for record in entry.records]
            seconds = sum({record.weights: record.history.seconds for record in found}.values())
            seconds += sum(set(map(pretraining_seconds, found)))
            made = (
                "; ".join(sorted({record.provenance[key] for record in found}))
                for key in ("hardware", "kshotbench", "torch")
            )
            seeds = span([len(entry.records) for entry in board.entries])
            counts = (str(len(board.entries)), seeds, f"{seconds / 3600:.1f}")
            datasets = ", ".join(dict.fromkeys(entry.dataset for entry in board.entries))
            yield [name, datasets, *made, *counts]

    header = ["suite", "dataset", "hardware", "version", "torch", "rows", "seeds", "hours"]
    note = "A row is a method on a task. Hours are of training, summed over all of them."
    return Table("What is published", header, list(rows()), 5, [note])


def draw(folder: Path) -> None:
    board, out = Leaderboard.read([folder]), folder / "figures"
    shutil.rmtree(out, ignore_errors=True)
    for number, part in enumerate(board.parts, 1):
        gallery.of_training(
            part, out / ("curves.png" if number == 1 else f"curves-{number}.png"), out
        )
    # A dataset with one method has nothing to compare, and its table says all there is.
    for picture in gallery.of_a_report(board, ["png"], KINDS, fewest_methods=2):
        with replacing(out / f"{picture.name}.png") as file:
            file.write(picture.files["png"])


def drop_traces(path: Path) -> None:
    """The one edit that a published record may get. It is made in the JSON, to touch no more."""
    values = json.loads(path.read_bytes()) | {"traces": []}
    write_text(path, json.dumps(values, separators=(",", ":"), ensure_ascii=False) + "\n")


def main() -> None:
    if found := [fault for folder in suites() for fault in faults(folder)]:
        sys.exit("\n".join([*found, "Nothing was written."]))
    for folder in suites():
        for path in spare_traces(folder):
            drop_traces(path)
    for path, text in texts().items():
        write_text(path, text)
    for folder in suites():
        draw(folder)
        print(folder)


if __name__ == "__main__":
    main()
