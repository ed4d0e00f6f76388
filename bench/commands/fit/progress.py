"""The progress of long work: a bar on a terminal, and else a line now and then."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from kshotbench.console import bars

log = logging.getLogger("kshotbench")

SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """A function to call with the share of the work that is done."""
    with bars() as bar:
        task, logged = bar.add_task(title, total=1), monotonic()

        def report(share: float) -> None:
            nonlocal logged
            bar.update(task, completed=share)
            if bar.disable and monotonic() > logged + SECONDS_BETWEEN_LINES:
                logged = monotonic()
                log.info("%s: %.0f%%", title, 100 * share)

        yield report
