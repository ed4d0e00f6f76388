import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kshotbench
from helpers import KSHOTBENCH, ROOT, command, needs_learn2learn, plan
from kshotbench.methods import l2l
from kshotbench.methods.contract.discovery import entries, load_plugin

TINY = ["--dataset", "glyphs", "--task", "3w1s", "--episodes", 50, "--set", "validation_episodes=4"]


def new(name, old="", replacement=""):
    assert command("new", name).status == 0
    path = Path(f"{name}.py")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, replacement))
    return path


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_docs_page_from_new_to_a_leaderboard_row(glyphs):
    lines = blocks("adding-a-method.md", "sh")[0].splitlines()
    assert [line.split()[1] for line in lines] == ["new", "check", "run"]
    shorter = [[], [], ["--steps", 300, "--episodes", 200]]
    for line, extra in zip(lines, shorter, strict=True):
        outcome = command(*line.split()[1:], *extra)
        assert outcome.status == 0
    assert Path("mine.py").read_text() == blocks("adding-a-method.md", "python")[0]
    assert len(Path("mine.py").read_text().splitlines()) < 40
    accuracy = kshotbench.report().set_index("method")["accuracy"]
    assert "\nmine " in outcome.out and accuracy["mine"] > accuracy["nearest"] + 20


@needs_learn2learn
def test_the_docs_wrapper_of_a_learn2learn_learner():
    Path("wrapped.py").write_text(blocks("learn2learn.md", "python")[0])
    outcome = command("check", "wrapped.py")
    assert outcome.status == 0 and "gradients reach" in outcome.out


def test_without_learn2learn_its_methods_say_how_to_install_it(monkeypatch):
    monkeypatch.setattr(l2l, "find_spec", lambda _: None)
    outcome = command("run", "--method", "l2l-maml")
    assert outcome.status == 2 and "make learn2learn" in outcome.err
    assert command("list").status == 0


def test_new_overwrites_nothing_and_refuses_bad_names():
    Path("kept.py").write_text("precious")
    for name in ("kept", "protonet", "../up", "a b", 'x")'):
        assert command("new", name).status == 2
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("kept.py", "precious")]


def test_a_duplicate_name_is_an_error():
    outcome = command("list", "--plugin", new("mine", '"mine")', '"protonet")'))
    assert outcome.status == 2 and "'protonet' is taken" in outcome.err
    assert entries()["protonet"].cls.__name__ == "ProtoNet"


@pytest.mark.parametrize("line", ["import no_such_module", "def (", "raise SystemExit"])
def test_a_broken_plugin_is_reported_and_takes_nothing_down(line):
    broken = new("broken")
    broken.write_text(broken.read_text() + line)
    outcome = command("list", "--plugin", broken, "--plugin", new("mine"))
    assert outcome.status == 0
    assert f"broken.py, line {len(broken.read_text().splitlines())}:" in outcome.err
    assert "  mine " in outcome.out and "broken" not in outcome.out


def test_cheats_and_faults_stay_in_their_own_cells(glyphs):
    line = "features = normalize(self.encoder(images), dim=-1)"
    files = [
        new("cheat", line, f"{line}\n        features = features - features.mean(1, True)"),
        new("raises", line, "raise ValueError('planted')"),
        new("dies", line, "import os; os._exit(9)"),
    ]
    Path("s.toml").write_text("methods = ['cheat', 'raises', 'dies', 'nearest']\ntasks = ['3w1s']")
    outcome = command("run", "s.toml", *TINY, "--steps", 2, *(f"--plugin={f}" for f in files))
    assert outcome.status == 1
    ranked, apart = outcome.out.split("FAILED THE AUDIT")
    assert "nearest" in ranked and "cheat" not in ranked
    assert "depends on the other queries" in " ".join(apart.split())
    assert "ValueError: planted" in outcome.err and "died with status 9" in outcome.err
    assert "raises.py" in next(Path().rglob("failures/raises*.txt")).read_text()


def test_a_change_of_code_changes_the_cell_but_a_comment_does_not(glyphs):
    path = new(
        "mine", "        return self.config.scale", "        import aide\n        return aide.N"
    )
    Path("aide.py").write_text("N = 1")

    def names():
        load_plugin(path)
        (planned,) = plan(glyphs, "mine")
        return {planned.cell.key, planned.weights}

    first = names()
    path.write_text("# A remark.\n" + path.read_text().replace("any state", "whatever"))
    assert names() == first
    path.write_text("import aide\n" + path.read_text())
    first = names()
    Path("aide.py").write_text("N = 2")
    assert not (second := names()) & first
    setup = plan(glyphs, "mine")[0].setup
    path.write_text(path.read_text().replace("dim=-1", "dim=2"))
    with pytest.raises(RuntimeError, match="changed during the run"):
        setup.load()
    assert not names() & (first | second)


def test_a_method_from_a_notebook(glyphs):
    """Code with no file, in __main__, edited and run again in one process."""
    cell = new("mine", "self.config.scale *", "SIGN * self.config.scale *").read_text()
    call = (
        "print(kshotbench.run(dataset='glyphs', methods=['mine'], tasks=['3w1s'], steps=30, "
        "episodes=50, quiet=True, settings={'lr': 1e-9}).accuracy[0])"
    )
    script = "\n".join(["import kshotbench", cell, "SIGN = 1", call, cell, call, "SIGN = -1", call])
    out = subprocess.check_output([sys.executable, "-c", script], text=True)
    first, again, flipped = map(float, out.split())
    assert first == again > 40 > flipped
    assert len(list(Path().rglob("records/*"))) == 2


def test_methods_are_found_in_the_folder_and_through_entry_points(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(Path(kshotbench.__file__).parent, site / "kshotbench")
    new("dropped").rename(site / "kshotbench/methods/dropped.py")
    (site / "kshotbench/methods/broken.py").write_text("\n1 / 0")
    new("installed").rename(site / "installed.py")
    (info := site / "installed-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: installed\nVersion: 1")
    (info / "entry_points.txt").write_text("[kshotbench.methods]\ninstalled = installed")
    arguments = ["run", "--method", "dropped", "--method", "installed", "--steps", 2, *TINY]
    done = subprocess.run(
        [KSHOTBENCH, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0
    assert "\ndropped " in done.stdout and "\ninstalled " in done.stdout
    assert "broken.py, line 2: ZeroDivisionError" in done.stderr
