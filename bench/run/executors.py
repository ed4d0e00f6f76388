"""Where work runs. `Local` uses this machine's cores, and `cluster.Cluster` a Dask cluster."""

import pickle
import queue
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cloudpickle
import torch

from kshotbench.bench.run.worker_setup import Parcel, Setup, perform_here
from kshotbench.bench.run.workers import Done, Failed, Report, Worker

Event = float | Done | Failed
"""The share of the work that is done, or how it ended."""


@dataclass(frozen=True)
class Work:
    function: Callable[[Path, Report], object]
    """Of the results folder, and a way to report progress."""
    setup: Setup
    weights: Sequence[str] = ()
    """The files under weights/ that it reads or writes. The first work to name one makes it."""
    jobs: int = 1
    """How many of the executor's jobs it takes the cores of."""

    def parcel(self) -> Parcel:
        return Parcel(self.setup, cloudpickle.dumps(self.function))


class Executor:
    jobs: int
    shows_progress = True

    def start(self, work: Work, tell: Callable[[Event], None]) -> None:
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
        makers = {
            name: index for index in reversed(range(len(work))) for name in work[index].weights
        }
        waiting, ended = deque(range(len(work))), set[int]()
        held: dict[int, list[int]] = defaultdict(list)
        running = 0
        while waiting or running:
            while waiting and running < (1 if alone else self.jobs):
                index = waiting.popleft()
                if awaited := {makers[name] for name in work[index].weights} - {index} - ended:
                    held[min(awaited)].append(index)
                    continue
                running += work[index].jobs
                self.start(work[index], partial(lambda at, event: events.put((at, event)), index))
            index, event = events.get()
            if isinstance(event, Done | Failed):
                running -= work[index].jobs
                ended.add(index)
                waiting.extendleft(reversed(held.pop(index, [])))
            yield index, event


class Crew:
    """Workers that start when they are first needed, stay warm, and are replaced if they die."""

    def __init__(self, environments: Sequence[Mapping[str, str]] = ({},)) -> None:
        """The environments are dealt out in turn."""
        self.environments = environments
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
                self.workers[slot] = Worker(environment)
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

    def start(self, work: Work, tell: Callable[[Event], None]) -> None:
        def attend() -> None:
            try:
                tell(self.crew.call(pickle.dumps(work.parcel()), self.out, tell, self.timeout))
            except Exception as error:
                tell(Failed.by(error))

        threading.Thread(target=attend, daemon=True).start()

    def close(self) -> None:
        self.crew.close()


class InThisProcess(Executor):
    """For `--debug`. Breakpoints and profilers see the work, and its errors are not caught."""

    jobs = 1
    shows_progress = False
    """Progress bars would draw over a debugger's prompt."""

    def __init__(self, out: Path) -> None:
        self.out, self.threads = out, torch.get_num_threads()

    def start(self, work: Work, tell: Callable[[Event], None]) -> None:
        tell(Done(perform_here(work.setup, work.function, self.out, lambda _: None)))

    def close(self) -> None:
        torch.set_num_threads(self.threads)
        torch.set_flush_denormal(False)
