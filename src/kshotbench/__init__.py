"""A benchmark harness for few-shot meta-learners.

Names are imported on first use, so that the command line and reports start without torch.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kshotbench.bench.commands.check import check as check
    from kshotbench.bench.commands.exchange import episodes as episodes
    from kshotbench.bench.commands.exchange import submit as submit
    from kshotbench.bench.commands.fit.api import fit as fit
    from kshotbench.bench.commands.fit.classifier import Classifier as Classifier
    from kshotbench.bench.commands.load import load as load
    from kshotbench.bench.commands.plot_episode import plot_episode as plot_episode
    from kshotbench.bench.commands.predict import predict as predict
    from kshotbench.bench.commands.speed.api import speed as speed
    from kshotbench.bench.commands.tuning.api import tune as tune
    from kshotbench.bench.report.api import report as report
    from kshotbench.bench.report.comparison import compare as compare
    from kshotbench.bench.report.confusions import confusions as confusions
    from kshotbench.bench.report.figures.api import plot as plot
    from kshotbench.bench.report.learning_curves import curves as curves
    from kshotbench.bench.report.verification import verify as verify
    from kshotbench.bench.run.runner import run as run
    from kshotbench.datasets.catalog import register_dataset as register_dataset
    from kshotbench.datasets.custom.pairs import from_pairs as from_pairs
    from kshotbench.datasets.handout import HomeworkSampler as HomeworkSampler
    from kshotbench.errors import InputError as InputError
    from kshotbench.errors import RunFailed as RunFailed
    from kshotbench.methods.contract.base import Batch as Batch
    from kshotbench.methods.contract.base import Method as Method
    from kshotbench.methods.contract.base import Task as Task
    from kshotbench.methods.contract.fusing import fused as fused
    from kshotbench.methods.contract.per_image import per_image as per_image
    from kshotbench.methods.contract.registry import register as register
    from kshotbench.methods.contract.registry import register_augmentation as register_augmentation
    from kshotbench.methods.contract.search import Among as Among
    from kshotbench.methods.contract.search import Between as Between
    from kshotbench.methods.families.recipes import shared_encoder as shared_encoder
    from kshotbench.methods.layers.encoders import Encoder as Encoder
    from kshotbench.methods.layers.encoders import register_encoder as register_encoder

_HOMES = {
    "Among": "methods.contract.search",
    "Batch": "methods.contract.base",
    "Between": "methods.contract.search",
    "Classifier": "bench.commands.fit.classifier",
    "Encoder": "methods.layers.encoders",
    "HomeworkSampler": "datasets.handout",
    "InputError": "errors",
    "Method": "methods.contract.base",
    "RunFailed": "errors",
    "Task": "methods.contract.base",
    "check": "bench.commands.check",
    "compare": "bench.report.comparison",
    "confusions": "bench.report.confusions",
    "curves": "bench.report.learning_curves",
    "episodes": "bench.commands.exchange",
    "fit": "bench.commands.fit.api",
    "from_pairs": "datasets.custom.pairs",
    "fused": "methods.contract.fusing",
    "load": "bench.commands.load",
    "per_image": "methods.contract.per_image",
    "plot": "bench.report.figures.api",
    "plot_episode": "bench.commands.plot_episode",
    "predict": "bench.commands.predict",
    "register": "methods.contract.registry",
    "register_augmentation": "methods.contract.registry",
    "register_dataset": "datasets.catalog",
    "register_encoder": "methods.layers.encoders",
    "report": "bench.report.api",
    "run": "bench.run.runner",
    "shared_encoder": "methods.families.recipes",
    "speed": "bench.commands.speed.api",
    "submit": "bench.commands.exchange",
    "tune": "bench.commands.tuning.api",
    "verify": "bench.report.verification",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'kshotbench' has no attribute {name!r}")
    return getattr(import_module(f"kshotbench.{_HOMES[name]}"), name)


# A clone without symbolic links, as is usual on Windows, has text files in their place.
if Path(__file__).with_name("bench").is_file():
    __path__.append(str(Path(__file__).parents[2]))
