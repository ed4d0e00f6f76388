"""A real Dask scheduler and workers, as processes of their own on the loopback address."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from distributed import Client

import kshotbench
from helpers import command, scores_in

DASK = Path(sys.executable).with_name("dask")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and a way to start workers that share no folder with the client."""
    processes = []

    def start(home, *arguments, **environment):
        (folder := tmp_path / home).mkdir()
        processes.append(
            psutil.Popen(
                [DASK, *arguments, *LOOPBACK],
                cwd=folder,
                env=os.environ | {"XDG_CACHE_HOME": str(folder), **environment},
                stderr=subprocess.DEVNULL,
            )
        )
        return processes[-1]

    start("scheduler", "scheduler", "--port", "0", "--scheduler-file", tmp_path / "address")
    wait_until(lambda: (tmp_path / "address").exists() and (tmp_path / "address").read_text())
    address = json.loads((tmp_path / "address").read_text())["address"]

    def worker(home, **environment):
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", "scratch"]
        process = start(home, "worker", address, *options, **environment)
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(processes) - 1, timeout=120)
        return process

    yield address, worker
    for process in processes:
        if process.poll() is None:
            process.kill()
        process.wait()


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def test_a_grid_survives_a_killed_worker_with_the_scores_of_a_local_run(cluster, glyphs):
    address, worker = cluster
    victim, _ = worker("first"), worker("second")
    Path("aide.py").write_text("SCALE = 10")
    assert command("new", "mine").status == 0
    code = Path("mine.py").read_text().replace("self.config.scale", "aide.SCALE")
    Path("mine.py").write_text(code.replace("from torch import", "import aide\nfrom torch import"))
    arguments = [
        "run",
        "--dataset=glyphs",
        "--plugin=mine.py",
        "--method=mine",
        "--method=finetune:end-to-end",
    ]
    arguments += ["--task=3w1s", "--task=3w2s", "--steps=60", "--episodes=20", "--set=batch=16"]
    arguments += ["--set=validation_episodes=4", "--set=checkpoint_seconds=0", "--set=filters=8"]

    def kill_in_training():
        wait_until(lambda: any(Path("first").rglob("checkpoints/*.safetensors")))
        victim.kill()

    killer = threading.Thread(target=kill_in_training)
    killer.start()
    remote = command(*arguments, "--scheduler", address, "--out", "remote")
    killer.join()
    assert remote.status == 0 and victim.wait() == -9
    assert command(*arguments, "--out", "local").status == 0
    assert scores_in("remote") == scores_in("local") and len(scores_in("local")) == 4
    assert sorted(os.listdir("remote/weights")) == sorted(os.listdir("local/weights"))  # noqa: PTH208
    assert kshotbench.report("remote")["eval_episodes_per_s"].notna().all()


def test_a_worker_with_another_version_is_refused(cluster, glyphs, tmp_path):
    address, worker = cluster
    shutil.copytree(Path(kshotbench.__file__).parent, "site/kshotbench")
    with Path("site/kshotbench/methods/layers/ops.py").open("a") as file:
        file.write("OTHER = 1\n")
    worker("odd", PYTHONPATH=str(tmp_path / "site"))
    arguments = [
        "run",
        "--dataset=glyphs",
        "--method=nearest",
        "--episodes=5",
        "--scheduler",
        address,
    ]
    outcome = command(*arguments)
    assert outcome.status == 1 and "another version" in outcome.err and not scores_in(".")
    worker("right")
    assert command(*arguments).status == 0 and len(scores_in(".")) == 4


def test_tuning_on_a_cluster_gives_the_suite_of_a_local_search(cluster, glyphs):
    address, worker = cluster
    worker("only")
    small = {
        "methods": ["r2d2:end-to-end"],
        "tasks": ["2w1s"],
        "dataset": "glyphs",
        "steps": 5,
        "trials": 3,
    }
    small["settings"] = {"validations": 1, "validation_episodes": 20}
    files = [
        kshotbench.tune(out="a", scheduler=address, **small),
        kshotbench.tune(out="b", **small),
    ]
    trials = [{p.name: p.read_text() for p in f.parent.glob("trials/*")} for f in files]
    assert files[0].read_text() == files[1].read_text()
    assert trials[0] == trials[1] and len(trials[0]) == 3


@pytest.mark.parametrize(
    "scheme,setting,cause",
    [
        ("nonsense", {}, "unknown address scheme"),
        ("tls", {}, "TLS configuration"),
        ("tcp", {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}, "encryption required"),
    ],
)
def test_a_connection_that_cannot_be_made_ends_in_one_message(
    cluster, glyphs, scheme, setting, cause
):
    """In a process of its own, as a client left half open complains when Python exits."""
    address = cluster[0].replace("tcp", scheme)
    arguments = ["run", "--dataset=glyphs", "--method=nearest", "--episodes=5"]
    run = subprocess.run(
        [DASK.with_name("kshotbench"), *arguments, "--scheduler", address],
        env=os.environ | setting,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 2 and "Traceback" not in run.stderr
    assert cause in run.stderr and "TLS settings" in run.stderr
