"""What this machine can do, and the process-wide settings that a cell runs under."""

import os
import platform
from functools import cache
from pathlib import Path

import loky
import torch

from kshotbench.bench.spec.suite import Suite
from kshotbench.bench.store.records import Compute
from kshotbench.errors import InputError

CELLS_ON_A_GPU = 4


def choose_device(name: str | None, remote: bool = False) -> torch.device:
    if remote and name in (None, "cpu", "cuda"):
        return torch.device(name or "cpu")
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    known = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in known and not (name == "cuda" and len(known) > 1):
        raise InputError(f"This machine has no device {name!r}. Choose from: {', '.join(known)}.")
    return torch.device(name)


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
    return torch.cpu._is_avx512_bf16_supported()


def usual_jobs(device: torch.device, compute: Compute) -> int:
    jobs = max(1, int(loky.cpu_count()) // compute.threads)
    return min(jobs, CELLS_ON_A_GPU * len(environments(device))) if device.type == "cuda" else jobs


def environments(device: torch.device) -> list[dict[str, str]]:
    """One for each GPU that workers take in turn, each seeing its own as the only one."""
    count = torch.cuda.device_count() if device == torch.device("cuda") else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = visible.split(",") if visible else map(str, range(count))
    return [{"CUDA_VISIBLE_DEVICES": card} for card in list(cards)[:count]] or [{}]


@cache
def describe(device: torch.device, compute: Compute) -> str:
    """The name under which timings may be compared."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {compute.precision}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    threads = f"{compute.threads} thread" + "s" * (compute.threads > 1)
    return f"{next(names, platform.machine())}, {threads}, {compute.precision}"
