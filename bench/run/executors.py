"""Where work runs. `Local` is this machine, and `cluster.Cluster` is the other executor."""

import queue
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cloudpickle

from kshotbench.bench.run.workers import Done, Failed, Report, Worker

Event = float | Done | Failed
"""The share of the work that is done, or how it ended."""


@dataclass(frozen=True)
class Work:
    function: Callable[[Path, Report], object]
    """Of the results folder, and a way to report progress."""
    weights: str | None
    """The file under weights/ that it reads or writes. The first work to name one goes alone."""


class Executor:
    jobs: int

    def start(self, function: bytes, weights: str | None, tell: Callable[[Event], None]) -> None:
        """Begin the work, and `tell` of it from any thread."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, work: Sequence[Work], alone: bool = False) -> Iterator[tuple[int, Event]]:
        """Start the work in order, and yield what happens to each by its index."""
        events: queue.SimpleQueue[tuple[int, Event]] = queue.SimpleQueue()
        waiting: deque[int] = deque()
        held: dict[str | None, list[int]] = defaultdict(list)
        for index, own in enumerate(work):
            (held[own.weights] if own.weights and own.weights in held else waiting).append(index)
            held.setdefault(own.weights, [])
        running = 0
        while waiting or running:
            while waiting and running < (1 if alone else self.jobs):
                index, running = waiting.popleft(), running + 1
                tell = partial(lambda index, event: events.put((index, event)), index)
                try:
                    function = cloudpickle.dumps(work[index].function)
                except Exception as error:
                    tell(Failed.by(error))
                else:
                    self.start(function, work[index].weights, tell)
            index, event = events.get()
            if isinstance(event, Done | Failed):
                running -= 1
                waiting.extendleft(reversed(held.pop(work[index].weights, [])))
            yield index, event


class Crew:
    """Workers that start when they are first needed, stay warm, and are replaced if they die."""

    def __init__(self, setup: bytes, environments: Sequence[Mapping[str, str]] = ({},)) -> None:
        """The environments are dealt out in turn."""
        self.setup, self.environments = setup, environments
        self.workers: dict[int, Worker] = {}
        self.busy: set[int] = set()
        self.lock, self.closed = threading.Lock(), False

    def call(self, work: bytes, out: Path, report: Report, timeout: float | None) -> Done | Failed:
        with self.lock:
            if self.closed:
                return Failed("The run was stopped.")
            slot = min(set(range(len(self.busy) + 1)) - self.busy)
            if slot not in self.workers or not self.workers[slot].alive:
                environment = self.environments[slot % len(self.environments)]
                self.workers[slot] = Worker(self.setup, environment)
            self.busy.add(slot)
        try:
            return self.workers[slot].call(work, out, report, timeout)
        finally:
            with self.lock:
                self.busy.remove(slot)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            for worker in self.workers.values():
                worker.stop()


class Local(Executor):
    def __init__(self, crew: Crew, jobs: int, out: Path, timeout: float | None) -> None:
        self.crew, self.jobs, self.out, self.timeout = crew, jobs, out, timeout

    def start(self, function: bytes, weights: str | None, tell: Callable[[Event], None]) -> None:
        def attend() -> None:
            try:
                tell(self.crew.call(function, self.out, tell, self.timeout))
            except Exception as error:
                tell(Failed.by(error))

        threading.Thread(target=attend, daemon=True).start()

    def close(self) -> None:
        self.crew.close()
