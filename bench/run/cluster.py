"""The executor for a Dask cluster, whose workers need no disk in common with this machine.

The bank and the plugins go to each Dask worker once, as a worker plugin. A task carries a pickled
piece of work, which the Dask worker hands to a child process, as a local run does. Weights travel
with the tasks, both ways.
"""

import logging
import pickle
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from distributed import Client, WorkerPlugin, get_worker

from kshotbench.bench.run import ledger
from kshotbench.bench.run.executors import Crew, Event, Executor, Work
from kshotbench.bench.run.loaded_files import locate
from kshotbench.bench.run.worker_setup import Parcel, PluginFile
from kshotbench.bench.run.workers import Done, Failed
from kshotbench.datasets.bank import Pixels
from kshotbench.errors import InputError
from kshotbench.files import digest, replacing, source_folders
from kshotbench.methods.contract.libraries import is_library

log = logging.getLogger("kshotbench")

CONNECT_SECONDS = 10
MOST_IN_FLIGHT = 1000


def version() -> str:
    files = {path for folder in source_folders() for path in folder.rglob("*.py")}
    return digest(sorted(path.read_text("utf-8") for path in files))


def plugin_sources(files: Iterable[PluginFile]) -> dict[str, bytes]:
    """Each plugin, and the modules beside it that it or they mention, by "module/path".

    What a cell will import is not known beforehand. If this misses a module, the import fails.
    """
    sent = {}
    for name, path, _ in files:
        waiting, words = [path], {path.stem}
        while waiting:
            file = waiting.pop()
            content = file.read_bytes()
            sent[f"{name}/{file.relative_to(path.parent).as_posix()}"] = content
            new = {word.decode() for word in re.findall(rb"\w{1,200}", content)} - words
            words |= new
            for entry in (entry for entry in path.parent.iterdir() if entry.stem in new):
                found = entry.rglob("*.py") if entry.is_dir() else [entry]
                waiting += [x for x in found if x.suffix == ".py" and not is_library(x)]
    return sent


class Supplies(WorkerPlugin):
    """What a run leaves with each Dask worker, those that join later included."""

    def __init__(self, banks: Iterable[Pixels], plugins: Iterable[PluginFile]) -> None:
        self.name = f"kshotbench-{uuid4().hex}"
        self.banks = {pixels: pixels.path.read_bytes() for pixels in banks}
        self.files = plugin_sources(plugins)

    def setup(self, worker: Any) -> None:
        self.version = version()
        self.folder = Path(worker.local_directory) / self.name
        sent = {self.folder / "plugins" / name: content for name, content in self.files.items()}
        sent |= {pixels.path: content for pixels, content in self.banks.items()}
        for path, content in sent.items():
            with replacing(path) as file:
                file.write(content)
        self.banks, self.crew = {}, Crew()

    def teardown(self, worker: Any) -> None:
        self.crew.close()
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class Order:
    supplies: str
    version: str
    parcel: Parcel
    timeout: float | None
    weights: dict[str, bytes | None]
    """The files that the work names, with the content of those that exist already."""


class Delivery(NamedTuple):
    outcome: Done | Failed
    weights: dict[str, bytes]
    """Those that the work made."""
    loaded: dict[str, str]


def fulfil(order: Order) -> Delivery | str:
    """This runs on a Dask worker. If that refuses, the result is its address."""
    worker = get_worker()
    supplies = worker.plugins.get(order.supplies)
    if not isinstance(supplies, Supplies) or supplies.version != order.version:
        return str(worker.address)
    out, setup = supplies.folder, order.parcel.setup
    _store(order.weights, out)
    parcel = replace(order.parcel, setup=setup.moved_to(out / "plugins"))
    outcome = supplies.crew.call(pickle.dumps(parcel), out, lambda _: None, order.timeout)
    made = _read([name for name, content in order.weights.items() if not content], out)
    return Delivery(
        outcome, {k: v for k, v in made.items() if v}, ledger.summary(setup.ledgers, out)
    )


def _read(names: Iterable[str], out: Path) -> dict[str, bytes | None]:
    paths = {name: out / "weights" / name for name in names}
    return {name: path.read_bytes() if path.is_file() else None for name, path in paths.items()}


def _store(weights: Mapping[str, bytes | None], out: Path) -> None:
    for name, content in weights.items():
        if content:
            with replacing(out / "weights" / name) as file:
                file.write(content)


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

    def start(self, work: Work, tell: Callable[[Event], None]) -> None:
        try:
            parcel = work.parcel()
        except Exception as error:
            tell(Failed.by(error))
            return
        weights = _read(work.weights, self.out)
        self._submit(Order(self.supplies, self.version, parcel, self.timeout, weights), tell)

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
            outcome = future.result()
            if isinstance(outcome, Delivery):
                # A file that only the cluster has cannot be checked from here.
                here = {k: v for k, v in outcome.loaded.items() if (p := locate(k)) and p.exists()}
                ledger.note(order.parcel.setup.ledgers, self.out, here)
                _store(outcome.weights, self.out)
                tell(outcome.outcome)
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
