"""Messages and progress bars, on standard error or under a notebook's cell."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from time import monotonic
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    ProgressColumn,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

log = logging.getLogger("kshotbench")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

SECONDS_BETWEEN_LINES = 30
"""How often a download reports its progress where no bar can be drawn, as in a log file."""
REDRAWS_PER_SECOND = 2
NOTHING = {"text/html": "", "text/plain": ""}
"""An empty output of a notebook's cell."""


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "")


@contextmanager
def messages(quiet: bool = False) -> Iterator[None]:
    """Show the project's log. Warnings are shown even if `quiet`."""
    handler, level, propagate = _Handler(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def bars() -> Progress:
    return _progress(TaskProgressColumn(), TimeElapsedColumn())


@contextmanager
def download_progress(name: str, done: int, total: int | None) -> Iterator[Callable[[int], None]]:
    """A function to call with the number of bytes that have just come."""
    with _progress(DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()) as progress:
        task = progress.add_task(name, total=total, completed=done)
        logged = monotonic()

        def advance(size: int) -> None:
            nonlocal done, logged
            done += size
            progress.advance(task, size)
            if progress.disable and monotonic() > logged + SECONDS_BETWEEN_LINES:
                logged = monotonic()
                log.info("%s: %s%s", name, decimal(done), f" of {decimal(total)}" if total else "")

        yield advance


def display(*shown: object, **options: object) -> Any:
    """IPython's `display`. Only a notebook calls it, so IPython is no dependency."""
    return import_module("IPython.display").display(*shown, **options)


def show_in_notebook(markdown: Callable[[], str]) -> None:
    """Show some Markdown under the running cell. Outside a notebook, or if quiet, do nothing."""
    if console.is_jupyter and log.isEnabledFor(logging.INFO):
        display(dict.fromkeys(("text/markdown", "text/plain"), markdown()), raw=True)


class _NotebookProgress(Progress):
    """Bars that redraw one output of the cell in place. rich's own need ipywidgets for that."""

    def start(self) -> None:
        self.output, self.drawn = display(NOTHING, raw=True, display_id=True), monotonic()

    def stop(self) -> None:
        self.output.update(NOTHING, raw=True)

    def refresh(self) -> None:
        self.output.update(self.make_tasks_table(self.tasks))
        self.drawn = monotonic()

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        if monotonic() > self.drawn + 1 / REDRAWS_PER_SECOND:
            self.refresh()

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        self.update(task_id, advance=advance)


def _progress(*figures: ProgressColumn) -> Progress:
    shown = log.isEnabledFor(logging.INFO) and (console.is_terminal or console.is_jupyter)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), *figures)
    kind = _NotebookProgress if shown and console.is_jupyter else Progress
    return kind(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=REDRAWS_PER_SECOND,
        disable=not shown,
    )
