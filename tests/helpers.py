import contextlib
import io
import os
import shutil
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from kshotbench import Task
from kshotbench.bench import cli
from kshotbench.bench.run import grid
from kshotbench.bench.spec import settings
from kshotbench.bench.spec.suite import Suite
from kshotbench.bench.store import records
from kshotbench.datasets.bank import SPLITS, Bank
from kshotbench.datasets.io.cache import store
from kshotbench.methods.contract.discovery import lookup

ROOT = Path(__file__).parents[1]
REAL_DATA = os.environ.get("KSHOTBENCH_DATA")
KSHOTBENCH = Path(sys.executable).with_name("kshotbench")

needs_learn2learn = pytest.mark.skipif(
    not find_spec("learn2learn") and not os.environ.get("CI"), reason="run `make learn2learn`"
)


AWKWARD = ["=SUM(A1)", "<script>", "a_b&c", "x|y", "</script><b>", "[a]*#%~^", "$x^$--'"]


def needs(*programs):
    """CI installs them, so there they must be found."""
    missing = not all(map(shutil.which, programs)) and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"it needs {' and '.join(programs)}")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def command(*arguments):
    """Run the command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["kshotbench", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        cli.main()
    return Outcome(stop.value.code, out.getvalue(), err.getvalue())


def end_to_end(name):
    """A method's registration, with the end-to-end recipe in place of the shared encoder's."""
    entry = lookup(name)
    if "pretrain_steps" not in entry.defaults(Task(3, 2, (1, 16, 16))):
        return entry
    base = lookup(f"{name.partition(':')[0]}:end-to-end")
    return replace(entry, recipes=(*base.recipes, *entry.recipes[1:]))


def build(name, task=None, **values):
    """A method in float64, with seeded weights and an encoder that gradients reach."""
    task = task or Task(3, 2, (1, 16, 16), train_classes=7)
    entry = end_to_end(name)
    torch.manual_seed(0)
    return entry.cls(task, entry.cls.Config(**entry.defaults(task) | values)).double()


def episode(task, batch=2, queries=4):
    """Random support images and labels, and queries with labels, in float64."""
    random = torch.Generator().manual_seed(1)
    size = task.ways * task.shots
    images = torch.rand(batch, size + queries, *task.image_shape, generator=random).double()
    labels = torch.rand(batch, size, generator=random).argsort(1) % task.ways
    answers = torch.randint(task.ways, (batch, queries), generator=random)
    return images[:, :size].clone(), labels, images[:, size:].clone(), answers


def plan(bank, method, task="3w1s", changes=None, **suite):
    suite = Suite(methods=[method], tasks=[task], **suite)
    return grid.plan(suite, settings.nest(changes or {}), bank, torch.device("cpu"))


def noise_bank(counts=(12,) * 30, shape=(1, 16, 16), seed=0, **options):
    random = np.random.default_rng(seed)
    classes = {
        f"{i:03}": random.integers(0, 256, (n, *shape), "uint8") for i, n in enumerate(counts)
    }
    splits = tuple(SPLITS[index % 3] for index in range(len(counts)))
    return Bank("noise", store(classes), splits, **options)


def save(image, path, **options):
    """Write an array or a PIL image, in the format that the path's suffix names."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def folder_of(root, counts, seed=0):
    """A folder for each class, of noisy copies of one picture in its own colour."""
    random = np.random.default_rng(seed)
    for name, count in counts.items():
        picture = random.integers(0, 100, (20, 20, 3)) + random.integers(0, 130, 3)
        for index in range(count):
            noisy = picture + random.integers(0, 20, picture.shape)
            save(noisy.astype("uint8"), Path(root) / name / f"{index}.png")
    return Path(root)


def scores_in(folder):
    paths = Path(folder).rglob("records/*.json")
    return {path.name: records.load(path).scores.model_dump_json() for path in paths}


def distance(found, expected):
    """Between two lists of tensors, as a share of the second's length."""
    first, second = (torch.cat([x.double().flatten() for x in own]) for own in (found, expected))
    return ((first - second).norm() / second.norm()).item()


@cache
def _stored():
    return records.load(next((ROOT / "tests/bench/stored").glob("records/*"))).model_dump()


def record(correct=(4, 5, 3), changed=(), asked=5, own=None, **cell):
    """The stored record, with other scores, another cell, and other fields of its `own`."""
    values, old = _stored(), _stored()["cell"]
    cell = old | {k: old[k] | v if isinstance(v, dict) else v for k, v in cell.items()}
    cell["test"] = cell["test"] | {"episodes": len(correct)}
    scores = values["scores"] | {"correct": list(map(int, correct)), "asked": asked}
    origin = values["origin"] | {"settings": cell["settings"], "task": cell["task"]}
    changes = {"cell": cell, "scores": scores, "changed": changed, "origin": origin}
    return records.Record.model_validate(values | changes | (own or {}))


def simulated(method, accuracy, task=(5, 1), seeds=3, spread=0.3, episodes=200, **rest):
    """Records of a method of known accuracy. Each task has its own hard and easy episodes."""
    random = np.random.default_rng([*method.encode(), *task])
    hard = np.random.default_rng(task).normal(0, 4, episodes)
    shape, asked = dict(zip(("ways", "shots"), task, strict=True)), 15 * task[0]
    for seed in range(seeds):
        chances = (accuracy + hard + random.normal(0, spread)).clip(0, 100) / 100
        yield record(
            random.binomial(asked, chances),
            asked=asked,
            method=method,
            task=shape,
            seed=seed,
            **rest,
        )


def store_all(found, folder="results/local"):
    for own in found:
        path = records.path_of(own.cell, Path(folder))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(own.model_dump_json())


def many_records(folder, count, seeds=5):
    """Of 1,000 episodes each, over 20 tasks."""
    for index in range(count // seeds):
        method, task = f"method-{index // 20}", (2 + index % 10, 1 + index % 20 // 10)
        store_all(simulated(method, 60 + index // 20 % 35, task, seeds, episodes=1000), folder)
