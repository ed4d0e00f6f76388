"""Messages and progress bars, on standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.filesize import decimal
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    ProgressColumn,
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


def _progress(*figures: ProgressColumn) -> Progress:
    shown = log.isEnabledFor(logging.INFO) and (console.is_terminal or console.is_jupyter)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), *figures)
    return Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not shown
    )
