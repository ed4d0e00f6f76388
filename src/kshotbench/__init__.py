"""A benchmark harness for few-shot meta-learners.

Names are imported on first use, so that the command line and reports start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kshotbench.bench.audit.check import check as check
    from kshotbench.bench.prediction import predict as predict
    from kshotbench.bench.report.api import report as report
    from kshotbench.bench.report.comparison import compare as compare
    from kshotbench.bench.report.verification import verify as verify
    from kshotbench.bench.runner import run as run
    from kshotbench.bench.speed.api import speed as speed
    from kshotbench.bench.tuning.api import tune as tune
    from kshotbench.datasets.handout import HomeworkSampler as HomeworkSampler
    from kshotbench.datasets.pairs import from_pairs as from_pairs
    from kshotbench.errors import InputError as InputError
    from kshotbench.errors import RunFailed as RunFailed
    from kshotbench.methods.base import Method as Method
    from kshotbench.methods.base import Task as Task
    from kshotbench.methods.encoders import Encoder as Encoder
    from kshotbench.methods.fusing import fused as fused
    from kshotbench.methods.per_image import per_image as per_image
    from kshotbench.methods.registry import register as register
    from kshotbench.methods.search import Among as Among
    from kshotbench.methods.search import Between as Between

_HOMES = {
    "Among": "methods.search",
    "Between": "methods.search",
    "Encoder": "methods.encoders",
    "HomeworkSampler": "datasets.handout",
    "InputError": "errors",
    "Method": "methods.base",
    "RunFailed": "errors",
    "Task": "methods.base",
    "check": "bench.audit.check",
    "compare": "bench.report.comparison",
    "from_pairs": "datasets.pairs",
    "fused": "methods.fusing",
    "per_image": "methods.per_image",
    "predict": "bench.prediction",
    "register": "methods.registry",
    "report": "bench.report.api",
    "run": "bench.runner",
    "speed": "bench.speed.api",
    "tune": "bench.tuning.api",
    "verify": "bench.report.verification",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'kshotbench' has no attribute {name!r}")
    return getattr(import_module(f"kshotbench.{_HOMES[name]}"), name)
