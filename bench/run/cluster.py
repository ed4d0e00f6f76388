"""The executor for a Dask cluster, whose workers need no disk in common with this machine.

The bank and the plugins go to each Dask worker once, as a worker plugin. A task carries a pickled
piece of work, which the Dask worker hands to a child process, as a local run does. Weights travel
with the tasks, both ways.
"""

import logging
import pickle
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from distributed import Client, WorkerPlugin, get_worker

import kshotbench
from kshotbench.bench.run.executors import Crew, Event, Executor
from kshotbench.bench.run.worker_setup import Setup
from kshotbench.bench.run.workers import Done, Failed
from kshotbench.datasets.bank import Pixels
from kshotbench.errors import InputError
from kshotbench.files import digest, replacing

log = logging.getLogger("kshotbench")

CONNECT_SECONDS = 10
MOST_IN_FLIGHT = 1000


def version() -> str:
    root = Path(kshotbench.__file__).parent
    folders = [root, *(root / name for name in ("bench", "datasets", "methods"))]
    files = {path for folder in folders for path in folder.rglob("*.py")}
    return digest(sorted(path.read_text("utf-8") for path in files))


class Supplies(WorkerPlugin):
    """What a run leaves with each Dask worker, those that join later included."""

    def __init__(self, pixels: Pixels, setup: Setup, files: Mapping[str, bytes]) -> None:
        self.name = f"kshotbench-{uuid4().hex}"
        self.pixels, self.bank = pixels, pixels.path.read_bytes()
        self.start, self.files = setup, files

    def setup(self, worker: Any) -> None:
        self.version = version()
        self.folder = Path(worker.local_directory) / self.name
        sent = {self.folder / "plugins" / name: content for name, content in self.files.items()}
        for path, content in (sent | {self.pixels.path: self.bank}).items():
            with replacing(path) as file:
                file.write(content)
        self.bank = b""
        plugins = {m: self.folder / "plugins" / m / p.name for m, p in self.start.plugins.items()}
        self.crew = Crew(pickle.dumps(replace(self.start, plugins=plugins)))

    def teardown(self, worker: Any) -> None:
        self.crew.close()
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class Order:
    supplies: str
    version: str
    function: bytes
    timeout: float | None
    weights_name: str | None
    weights: bytes | None


def fulfil(order: Order) -> tuple[Done | Failed | str, bytes | None]:
    """On a Dask worker: how the work ended, or the worker's address if it refuses; new weights."""
    worker = get_worker()
    supplies = worker.plugins.get(order.supplies)
    if not isinstance(supplies, Supplies) or supplies.version != order.version:
        return worker.address, None
    path = supplies.folder / "weights" / (order.weights_name or "")
    if order.weights:
        with replacing(path) as file:
            file.write(order.weights)
    outcome = supplies.crew.call(order.function, supplies.folder, lambda _: None, order.timeout)
    return outcome, path.read_bytes() if path.is_file() and not order.weights else None


class Connection(Client):
    """A client that closes if it cannot start. Left half open, it hangs when Python exits."""

    def start(self, **options: Any) -> None:
        try:
            Client.start(self, **options)
        except BaseException:
            self.close()
            raise


class Cluster(Executor):
    def __init__(
        self,
        address: str,
        supplies: Supplies,
        jobs: int | None,
        out: Path,
        timeout: float | None,
    ) -> None:
        try:
            self.client = Connection(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {address}: {error}. "
                "Check the address, and any TLS settings."
            ) from None
        self.jobs, self.out, self.timeout = jobs or MOST_IN_FLIGHT, out, timeout
        self.supplies, self.version = supplies.name, version()
        self.refused: set[str] = set()
        self.futures: set[Any] = set()
        self.client.register_plugin(supplies)
        if not self.client.nthreads():
            log.info("The cluster has no workers yet. Waiting for them.")

    def start(self, function: bytes, weights: str | None, tell: Callable[[Event], None]) -> None:
        path = self.out / "weights" / (weights or "")
        known = path.read_bytes() if path.is_file() else None
        self._submit(
            Order(self.supplies, self.version, function, self.timeout, weights, known), tell
        )

    def _submit(self, order: Order, tell: Callable[[Event], None]) -> None:
        allowed = sorted(set(self.client.nthreads()) - self.refused) if self.refused else None
        if allowed == []:
            tell(Failed("Every worker has another version of kshotbench. Install this one there."))
            return
        future = self.client.submit(
            fulfil, order, pure=False, workers=allowed, allow_other_workers=bool(allowed)
        )
        self.futures.add(future)
        future.add_done_callback(partial(self._receive, order, tell))

    def _receive(self, order: Order, tell: Callable[[Event], None], future: Any) -> None:
        try:
            outcome, weights = future.result()
            if weights:
                with replacing(self.out / "weights" / str(order.weights_name)) as file:
                    file.write(weights)
            if not isinstance(outcome, str):
                tell(outcome)
                return
            if outcome not in self.refused:
                log.warning("Refused the worker %s: it has another version of kshotbench.", outcome)
            self.refused.add(outcome)
            self._submit(order, tell)
        except BaseException as error:  # A cancelled future raises what is not an Exception.
            tell(Failed.by(error))
        finally:
            self.futures.discard(future)

    def close(self) -> None:
        if self.client.status == "running":
            self.client.unregister_worker_plugin(self.supplies)
        self.client.close()
