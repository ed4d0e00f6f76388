"""A worker: a child process that does one piece of work at a time, at the end of two pipes.

Whatever the work does, a crash or a hang included, only its worker suffers. A worker ends as soon
as its parent does, because its input closes. It opens no port.
"""

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from time import monotonic
from typing import IO, Any

from kshotbench.files import cache_folder

Report = Callable[[float], None]
"""Told the share of the work that is done."""

# Ctrl-C is the parent's to handle. The path is the parent's, so both import the same code.
START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]; "
    "from kshotbench.bench.run.workers import serve; serve()"
)


def fast_environment() -> dict[str, str]:
    """The environment that a process needs from its start, to run at full speed."""
    return {
        # Keep freed tensors' pages. Otherwise glibc maps and faults them in again at every step.
        "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
        "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
        # Threads that wait soon sleep. If they spin, two threads on busy cores are slower than one.
        "GOMP_SPINCOUNT": "3000",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "compiled"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # The profiler counts memory for `speed`, and would log its own doings.
        "KINETO_LOG_LEVEL": "6",
        "TORCH_CPP_LOG_LEVEL": "ERROR",
    }


@dataclass(frozen=True)
class Done:
    result: Any


@dataclass(frozen=True)
class Failed:
    cause: str
    details: str = ""

    @classmethod
    def by(cls, error: BaseException) -> "Failed":
        first_line = str(error).partition("\n")[0]
        return cls(
            f"{type(error).__name__}: {first_line}", "".join(traceback.format_exception(error))
        )


class Worker:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **fast_environment(), **environment},
        )
        self.inbox: queue.SimpleQueue[float | Done | Failed | None] = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(self.process.stdout, self.inbox), daemon=True).start()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def call(self, work: bytes, out: Path, report: Report, timeout: float | None) -> Done | Failed:
        """Run a pickled function of `out` and `report`, within `timeout` seconds of its start."""
        self._send((work, out))
        deadline = None
        while True:
            try:
                message = self.inbox.get(timeout=deadline and max(0, deadline - monotonic()))
            except queue.Empty:
                self.stop()
                return Failed(f"It ran past the timeout of {timeout:g} seconds.")
            if message is None:
                self.stop()
                status = self.process.returncode
                return Failed(f"Its worker died with status {status}, perhaps out of memory.")
            if isinstance(message, Done | Failed):
                return message
            deadline = deadline or (timeout and monotonic() + timeout)
            report(message)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            assert self.process.stdin
            self.process.stdin.close()

    def _send(self, message: object) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # If it has died, `call` hears of it.
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()


def _relay(pipe: IO[bytes], inbox: "queue.SimpleQueue[Any]") -> None:
    """Pass on each message, and None when the other end is gone."""
    with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(pipe))
    inbox.put(None)


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What a method prints is neither data nor a message to the parent.
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        _relay(requests, inbox)
        os._exit(0)

    def send(message: object) -> None:
        sys.stdout.flush()
        try:
            answers.write(pickle.dumps(message))
            answers.flush()
        except OSError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    _import_libraries()  # This must not count towards a timeout.
    for work, out in iter(inbox.get, None):
        send(0.0)
        send(_attempt(work, out, send))


def _import_libraries() -> None:
    """Torch's objects last as long as the process, so the garbage collector need not walk them."""
    gc.disable()
    import_module("kshotbench.bench.run.jobs")
    gc.freeze()
    gc.enable()


def _attempt(function: bytes, *arguments: object) -> Done | Failed:
    try:
        return Done(pickle.loads(function)(*arguments))
    except Exception as error:
        return Failed.by(error)
