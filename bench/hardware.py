"""What this machine can do, and the process-wide settings that a cell runs under."""

import platform
from functools import cache
from pathlib import Path

import loky
import torch

from kshotbench.bench.records import Compute
from kshotbench.errors import InputError

CELLS_ON_A_GPU = 4


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    known = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in known and not (name == "cuda" and len(known) > 1):
        raise InputError(f"This machine has no device {name!r}. Choose from: {', '.join(known)}.")
    return torch.device(name)


def choose_compute(device: torch.device, precision: str, threads: int) -> Compute:
    if precision == "auto":
        precision = "bfloat16" if _has_bfloat16(device) else "float32"
    return Compute(device=device.type, precision=precision, threads=threads)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def usual_jobs(compute: Compute) -> int:
    jobs = max(1, int(loky.cpu_count()) // compute.threads)
    return min(jobs, CELLS_ON_A_GPU) if compute.device == "cuda" else jobs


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
