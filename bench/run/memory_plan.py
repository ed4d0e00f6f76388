"""How many cells fit in this machine's memory at once, settled before any of them starts."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import torch

from kshotbench.bench.cell import memory
from kshotbench.bench.cell.experiment import Experiment
from kshotbench.bench.run.executors import Executor, Work
from kshotbench.bench.run.grid import Planned
from kshotbench.bench.run.workers import Done, Report
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

GIB = 2**30
IDLE_WORKER = GIB // 2
"""Python and torch, before any work."""
MOST_PER_INPUT = 500
"""Activations are seldom more than this many times their input. Under that, nothing is measured."""


def jobs_that_fit(cells: Sequence[Planned], executor: Executor, chosen: bool) -> int:
    """A cell that cannot fit even alone is refused. `chosen` says that the user set --jobs."""
    if not cells:
        return executor.jobs
    device = cells[0].experiment.device
    shared, single = free_bytes(device), _process_limit(device)
    share = min(shared / executor.jobs, single) - IDLE_WORKER
    # One cell of each method stands for the rest: the one that is handed the most.
    sizes = [(_upper_guess(planned), planned) for planned in cells]
    heaviest = {p.cell.method: (size, p) for size, p in sorted(sizes, key=lambda pair: pair[0])}
    doubtful = [planned for size, planned in heaviest.values() if size > share]
    work = [Work(partial(_estimate, planned), planned.setup) for planned in doubtful]
    needs = {
        index: IDLE_WORKER + event.result
        for index, event in executor.run(work)
        if isinstance(
            event, Done
        )  # A method that fails here fails again in its cell, and says why.
    }
    if not needs:
        return executor.jobs
    index = max(needs, key=needs.__getitem__)
    need = f"{doubtful[index].title} needs about {needs[index] / GIB:,.1f} GiB of memory"
    if needs[index] > min(shared, single):
        raise InputError(
            f"{need}, and {min(shared, single) / GIB:,.1f} are free. Use a smaller task, batch, "
            "image_size or number of queries."
        )
    jobs = min(executor.jobs, int(shared // needs[index]))
    if jobs < executor.jobs and chosen:
        log.warning("%s, so %d jobs at once may run out. %d would fit.", need, executor.jobs, jobs)
        return executor.jobs
    if jobs < executor.jobs:
        log.info("%s, so the cells run %d at a time.", need, jobs)
    return jobs


def _stages(planned: Planned) -> list[Experiment]:
    experiment = planned.experiment
    return [experiment, experiment.pretraining()] if planned.pretrained else [experiment]


def _upper_guess(planned: Planned) -> int:
    """It goes by the inputs, and by the square of any setting that could be a layer's width."""
    each = memory.FLOAT * math.prod(planned.experiment.task.image_shape) * MOST_PER_INPUT
    loads = (load for stage in _stages(planned) for load in memory.loads(stage))
    numbers = (v for k, v in planned.cell.settings.items() if type(v) is int and "steps" not in k)
    weights = 4 * max(numbers, default=0) ** 2 * memory.FLOAT * memory.COPIES_OF_THE_WEIGHTS
    return weights + max(load.inputs * each + load.similarity_bytes for load in loads)


def _estimate(planned: Planned, out: Path, report: Report) -> int:
    return max(map(memory.estimate, _stages(planned)))


def free_bytes(device: torch.device) -> float:
    """For all the workers together."""
    if device.type == "cuda":
        cards = range(torch.cuda.device_count()) if device.index is None else [device.index]
        return sum(torch.cuda.get_device_properties(card).total_memory for card in cards)
    limits = [psutil.virtual_memory().available]
    for folder in _control_groups():
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # It is absent, or says "max".
                limits.append(int((folder / name).read_text()) - IDLE_WORKER)
    return float(min(limits))


def _control_groups() -> list[Path]:
    """The folders that hold the limits of a container or a cluster's job, on Linux."""
    root, folders = Path("/sys/fs/cgroup"), []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in ("", "memory"):
                group = root / controller / name.lstrip("/")
                folders += [f for f in (group, *group.parents) if f.is_relative_to(root)]
    return folders


def _process_limit(device: torch.device) -> float:
    """For one worker: the size of a card, or what `ulimit -v` leaves."""
    if device.type == "cuda":
        return float(torch.cuda.get_device_properties(device).total_memory)
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return limit - process.memory_info().vms + IDLE_WORKER if limit > 0 else math.inf
