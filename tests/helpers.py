import contextlib
import io
import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from kshotbench import Task
from kshotbench.bench import cli, grid, records, settings
from kshotbench.bench.suite import Suite
from kshotbench.datasets.bank import SPLITS, Bank
from kshotbench.datasets.cache import store
from kshotbench.methods.discovery import lookup

ROOT = Path(__file__).parents[1]
REAL_DATA = os.environ.get("KSHOTBENCH_DATA")
KSHOTBENCH = Path(sys.executable).with_name("kshotbench")

needs_learn2learn = pytest.mark.skipif(
    not find_spec("learn2learn") and not os.environ.get("CI"), reason="run `make learn2learn`"
)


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


def build(name, task=None, **values):
    """A method in float64, with seeded weights."""
    task = task or Task(3, 2, (1, 16, 16), train_classes=7)
    entry = lookup(name)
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
