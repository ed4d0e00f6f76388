"""Worker processes on this machine, each at the end of a pipe."""

import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Generic, Self, TypeVar

import cloudpickle
from loky.backend import get_context

Result = TypeVar("Result")
Work = Callable[[Callable[[float], None]], Result]
"""A function that is given a way to report the share of its work that is done."""

ENVIRONMENT = {
    # Keep freed tensors' pages. Otherwise glibc maps and faults them in again at every step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
}


@dataclass(frozen=True)
class Progress:
    share: float


@dataclass(frozen=True)
class Done(Generic[Result]):
    result: Result


@dataclass(frozen=True)
class Failed:
    cause: str
    details: str


class Worker:
    def __init__(self, setup: Callable[[], None]) -> None:
        context = get_context("loky")  # Unlike multiprocessing, it does not run __main__ again.
        self.pipe, other = context.Pipe()
        self.process = context.Process(target=_serve, args=(other,), env=ENVIRONMENT, daemon=True)
        self.process.start()
        other.close()
        self.pipe.send_bytes(cloudpickle.dumps(setup))

    def stop(self) -> None:
        self.process.terminate()
        self.process.join()
        self.pipe.close()


class Pool:
    """Workers start when they are first needed, and stay warm until the pool is closed.

    Each runs `setup` before its first work.
    """

    def __init__(self, setup: Callable[[], None]) -> None:
        self.setup = setup
        self.workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.stop()

    def run(
        self, work: Sequence[Work[Result]], jobs: int, after: Sequence[int | None] = ()
    ) -> Iterator[tuple[int, Progress | Done[Result] | Failed]]:
        """Run `jobs` at a time, in order, and yield what happens to each by its index.

        Work i does not start until work `after[i]` has ended.
        """
        waiting = deque(range(len(work)))
        busy: dict[Worker, int] = {}
        ended: set[int | None] = {None}
        while waiting or busy:
            while len(busy) < jobs:
                index = next((i for i in waiting if not after or after[i] in ended), None)
                if index is None:
                    break
                waiting.remove(index)
                worker = next((w for w in self.workers if w not in busy), None) or self._hire()
                try:
                    payload = cloudpickle.dumps(work[index])
                except Exception as error:
                    ended.add(index)
                    yield index, _failure(error)
                    continue
                worker.pipe.send_bytes(payload)
                busy[worker] = index
                yield index, Progress(0)
            ready = wait([worker.pipe for worker in busy]) if busy else []
            for worker in [worker for worker in busy if worker.pipe in ready]:
                index = busy[worker]
                event: Progress | Done[Result] | Failed = self._receive(worker)
                if not isinstance(event, Progress):
                    ended.add(busy.pop(worker))
                yield index, event

    def _hire(self) -> Worker:
        self.workers.append(Worker(self.setup))
        return self.workers[-1]

    def _receive(self, worker: Worker) -> Progress | Done[Result] | Failed:
        try:
            event: Progress | Done[Result] | Failed = worker.pipe.recv()
        except (EOFError, ConnectionError):
            worker.stop()
            self.workers.remove(worker)
            cause = f"Its worker died with status {worker.process.exitcode}, perhaps out of memory."
            return Failed(cause, cause)
        return event


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers itself.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a method prints is not data.

    def perform(work: bytes) -> object:
        return cloudpickle.loads(work)(lambda share: pipe.send(Progress(share)))

    try:
        ready = _attempt(lambda: cloudpickle.loads(pipe.recv_bytes())())
        while True:
            work = partial(perform, pipe.recv_bytes())
            pipe.send(ready if isinstance(ready, Failed) else _attempt(work))
    except (EOFError, ConnectionError):
        return  # The parent is gone.


def _attempt(work: Callable[[], object]) -> Done[object] | Failed:
    try:
        return Done(work())
    except Exception as error:
        return _failure(error)
    finally:
        sys.stdout.flush()


def _failure(error: Exception) -> Failed:
    first_line = str(error).partition("\n")[0]
    return Failed(f"{type(error).__name__}: {first_line}", traceback.format_exc())
