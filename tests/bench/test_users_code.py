"""A change to any file that a cell loads makes it run again, and nothing else does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import kshotbench
from helpers import KSHOTBENCH, command, record, store_all
from kshotbench.bench.run.fingerprint import fingerprint
from kshotbench.bench.run.source_digest import of_source
from kshotbench.methods.contract.libraries import is_library
from kshotbench.methods.nearest import Nearest

PLUGIN = """
import torch
from kshotbench import Method, register
{top}

@register("{name}")
class Signed(Method):
    class Config(Method.Config):
        steps: int = 0

    def adapt(self, images, labels):
        members = torch.nn.functional.one_hot(labels, self.task.ways).float()
        return torch.nn.functional.normalize(members.mT @ images.flatten(2), dim=-1)

    def predict(self, state, images):
        {inside}
        return SIGN * images.flatten(2) @ state.mT
"""
# For each way to reach a value: what the plugin does at its top and in `predict`, and the file.
WAYS = {
    "dotted": ("", "from parts.sign import SIGN", "parts/sign.py"),
    "package": ("import parts.other", "SIGN = parts.SIGN", "parts/__init__.py"),
    "by-name": ("import importlib", "SIGN = importlib.import_module('la' + 'te').SIGN", "late.py"),
    "by-path": ("import runpy", "SIGN = runpy.run_path('by-path/x.py')['SIGN']", "x.py"),
    "elsewhere": ("import tools", "SIGN = tools.SIGN", "../lib/tools.py"),
    "text": ("", "SIGN = int(open('text/sign.txt').read().split()[-1])", "sign.txt"),
    "tensors": (
        "from safetensors.torch import load_file",
        "SIGN = load_file('tensors/sign.safetensors')['sign']",
        "sign.safetensors",
    ),
}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def plugin(name, top="", inside=""):
    return write(f"{name}/{name}.py", PLUGIN.format(name=name, top=top, inside=inside))


def accuracies(*names, **options):
    files = [f"{name}/{name}.py" for name in names]
    small = {"dataset": "glyphs", "tasks": ["3w1s"], "episodes": 20, "jobs": 1, "quiet": True}
    frame = kshotbench.run(methods=names, plugins=files, **small | options)
    return frame.set_index("method")["accuracy"].to_dict()


def test_an_edit_to_any_file_that_a_cell_loads_gives_a_new_score(glyphs, tmp_path):
    def set_signs(sign):
        for name, (*_, file) in WAYS.items():
            path = write(os.path.normpath(f"{name}/{file}"), f"SIGN = {sign:+}")
            if path.suffix == ".safetensors":
                safetensors.numpy.save_file({"sign": np.float32([sign])}, path)
            os.utime(path, (0, 0))  # The same time and size, which fools Python's bytecode cache.

    for name, (top, inside, _) in WAYS.items():
        plugin(name, top, inside)
    write("package/parts/other.py", "")
    sys.path.append(str(tmp_path / "lib"))
    set_signs(1)
    right = accuracies(*WAYS)
    set_signs(-1)
    wrong = accuracies(*WAYS)
    assert min(right.values()) > 45 and max(wrong.values()) < 25

    set_signs(1)
    write("dotted/parts/sign.py", "SIGN = +1  # A remark.")
    assert accuracies(*WAYS) == right
    assert len(list(Path().rglob("records/*"))) == 2 * len(WAYS)

    # The records alone, without the ledger of their folder, know what they depend on.
    shutil.rmtree("results/local/quick/loaded")
    set_signs(-1)
    assert accuracies(*WAYS) == wrong


def test_two_plugins_whose_helpers_share_a_name(glyphs):
    names = {"right": 1, "wrong": -1, "late-right": 1, "late-wrong": -1}
    write("model.py", "raise ImportError('This one is beside no plugin.')")
    sys.path.insert(0, "")
    for name, sign in names.items():
        plugin(name, **{"inside" if "late" in name else "top": "from model import SIGN"})
        write(f"{name}/model.py", f"SIGN = {sign}")
    for out, debug in (("workers", False), ("here", True)):
        found = accuracies(*names, out=out, debug=debug)
        assert found["right"] == found["late-right"] > 45
        assert found["wrong"] == found["late-wrong"] < 25


def test_a_file_that_the_method_writes_is_no_input(glyphs):
    inside = "open('log.txt', 'a').write('x'); SIGN = bool(open('log.txt').read())"
    arguments = ["--plugin", plugin("mine", inside=inside), "--method=mine", "--task=3w1s"]
    arguments += ["--dataset=glyphs", "--episodes=5", "--debug"]
    assert "1 of 1 cells" in command("run", *arguments).err
    assert "0 of 1 cells" in command("run", *arguments).err


def test_force_trains_again_and_keeps_what_it_replaces(glyphs):
    arguments = [
        "run",
        "--method=protonet:end-to-end",
        "--task=3w1s",
        "--dataset=glyphs",
        "--steps=2",
    ]
    arguments += ["--episodes=5", "--set=validation_episodes=2", "--debug", "--out=out"]
    assert command(*arguments).status == 0
    (weights,) = Path("out/weights").iterdir()
    written = weights.stat().st_mtime_ns
    assert "1 of 1 cells" in command(*arguments, "--force").err
    assert weights.stat().st_mtime_ns > written
    assert len(list(Path("out/replaced").iterdir())) == 2
    assert kshotbench.report("out")["seeds"].tolist() == [1]


def test_seeds_from_folders_whose_helpers_differ_are_not_pooled():
    for seed, content in enumerate("aab"):
        store_all([record(seed=seed, own={"loaded": {"sign.txt": content}})], f"folder{seed}")
    assert sorted(kshotbench.report(".")["seeds"]) == [1, 2]


def test_a_notebooks_function_behind_a_partial_counts():
    def made(body):
        scope = {"__name__": "__main__", "Nearest": Nearest}
        lines = [
            "from functools import partial",
            "from types import SimpleNamespace",
            f"def scale(factor, x): return {body}",
            "tools = SimpleNamespace(double=partial(scale, 2))",
            "class Mine(Nearest):",
            "    def predict(self, *given): return tools.double(super().predict(*given))",
        ]
        exec("\n".join(lines), scope)
        return fingerprint(scope["Mine"])

    assert made("factor * x") == made("factor  *  x") != made("-factor * x")


def test_libraries_on_pythonpath_are_not_the_users_code(glyphs, tmp_path):
    """As on a cluster, where a module system lays each library on the path."""
    site = Path(np.__file__).parents[1]
    (libraries := tmp_path / "modules").mkdir()
    for path in site.iterdir():
        (libraries / path.name).symlink_to(path)
    sys.path.append(str(libraries))
    assert is_library(libraries / "numpy/__init__.py") and not is_library(tmp_path / "mine.py")
    arguments = ["--plugin", plugin("mine", "import numpy; SIGN = 1"), "--method=mine"]
    done = subprocess.run(
        [KSHOTBENCH, "run", *arguments, "--task=3w1s", "--dataset=glyphs", "--episodes=5"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(libraries), *sys.path[:-1]])},
        capture_output=True,
    )
    assert done.returncode == 0
    assert '"loaded":{}' in next(Path().rglob("records/*")).read_text()


@pytest.mark.parametrize(
    "before,after,same",
    [
        ("raise ValueError(f'Bad {x}.')", "raise ValueError('Not ' 'good.')", True),
        ("log.warning('Slow: %s', x)", "log.warning('Very slow: %s', x)", True),
        ("from kshotbench.methods.a import f", "from kshotbench.methods.b import f", True),
        ("from a import f", "from b import f", False),
        ("raise ValueError('x')", "raise KeyError('x')", False),
        ("y = einsum('ab->a', x)", "y = einsum('ab->b', x)", False),
        ("y = 1", "y = 1.0", False),
        ("f(0)", "f(None)", False),
    ],
)
def test_what_counts_as_a_change_of_source(before, after, same):
    assert (of_source(before.encode()) == of_source(after.encode())) == same


def test_a_digest_of_source_is_the_same_in_every_python():
    source = b"class A:\n    def f(self, x=None):\n        return f'{x!r:>{3}} {x[\"a\"]}', [], ()"
    assert of_source(source) == "f34a427ccf8bc8e9"
