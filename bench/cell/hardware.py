"""What this machine can do, and the process-wide settings that a cell runs under."""

import logging
import os
import platform
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import loky
import torch

from kshotbench.bench.spec.suite import Suite
from kshotbench.bench.store.records import Compute
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

CELLS_ON_A_GPU = 4
CPU_INFO = Path("/proc/cpuinfo")


def choose_device(name: str | None, remote: bool = False) -> torch.device:
    """By default an NVIDIA GPU, or else the CPU. Apple's GPU has to be asked for."""
    if name == "cpu" or (remote and name in (None, "cuda")):
        return torch.device(name or "cpu")
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    cards = cards if torch.cuda.is_available() else []
    known = ["cpu", *cards, *["mps"] * torch.backends.mps.is_available()]
    if name is not None and name not in known and not (name == "cuda" and cards):
        raise InputError(f"This machine has no device {name!r}. Choose from: {', '.join(known)}.")
    if name == "mps":
        return torch.device(name)

    asked = [name] if name in cards else cards
    obstacles = {card: obstacle for card in asked if (obstacle := _obstacle(card))}
    usable = [card for card in asked if card not in obstacles]
    if name and not usable:
        raise InputError(obstacles[asked[0]])
    if usable and not obstacles:
        return torch.device(name or "cuda")
    device = torch.device(usable[0] if usable else "cpu")
    for obstacle in obstacles.values():
        log.warning("Running on %s. %s", device, obstacle)
    return device


def _obstacle(card: str) -> str:
    """Why the installed torch cannot run a card. Empty if it can."""
    with warnings.catch_warnings(action="ignore"):  # torch would say the same in a dozen lines.
        major, minor = torch.cuda.get_device_capability(card)
    # Kernels serve later cards of their own generation, and PTX ("compute") serves all later ones.
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built or any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    ):
        return ""
    build = "cu126" if major < 10 else "cu132"
    return (
        f"The installed torch has no kernels for {card} ({torch.cuda.get_device_name(card)}). "
        f"To use that card, run in the checkout: python install.py --torch {build}"
    )


def choose_compute(device: torch.device, suite: Suite) -> Compute:
    precision = suite.precision
    if precision == "auto":
        precision = "bfloat16" if _has_bfloat16(device) else "float32"
    return Compute(
        device=device.type,
        precision=precision,
        threads=suite.threads,
        compile=suite.compile,
        graphs=suite.graphs and device.type == "cuda",
    )


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return not torch.cuda.is_available() or torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def usual_jobs(device: torch.device, compute: Compute) -> int:
    jobs = max(1, int(loky.cpu_count()) // compute.threads)
    return jobs if device.type == "cpu" else min(jobs, CELLS_ON_A_GPU * len(environments(device)))


def environments(device: torch.device) -> list[dict[str, str]]:
    """One for each GPU that workers take in turn, each seeing its own as the only one."""
    count = torch.cuda.device_count() if device == torch.device("cuda") else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = visible.split(",") if visible else map(str, range(count))
    return [{"CUDA_VISIBLE_DEVICES": card} for card in list(cards)[:count]] or [{}]


def describe(device: torch.device, compute: Compute, earlier: Iterable[str] = ()) -> str:
    """The name under which timings may be compared. `earlier` chips did a part of the work."""
    chips = " and ".join(sorted({chip_name(device), *earlier}))
    if device.type != "cpu":
        return f"{chips}, {compute.precision}"
    threads = f"{compute.threads} thread" + "s" * (compute.threads > 1)
    return f"{chips}, {threads}, {compute.precision}"


def chip_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.backends.mps.get_name()} GPU" if device.type == "mps" else processor_name()


def processor_name() -> str:
    """Linux's own name comes first, because torch drops the clock rate that tells some apart."""
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "") or torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
