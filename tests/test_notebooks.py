"""The notebooks, run from top to bottom in a Jupyter kernel, with a few steps of training."""

import nbformat
import pytest
from nbclient import NotebookClient

from helpers import ROOT

TINY = {"dataset": "glyphs", "steps": 2, "episodes": 10, "jobs": 1}
SETTINGS = {"validations": 1, "validation_episodes": 10}


def outputs_of(name, settings):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the stored outputs."
    (options,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    options.source = f"OPTIONS = {TINY | {'settings': SETTINGS | settings}}"
    NotebookClient(notebook).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.output_type == "stream"] == []
    return [output.data for output in outputs]


def having(form, outputs):
    return [output[form] for output in outputs if form in output]


@pytest.fixture(autouse=True)
def own_jupyter_folders(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


def test_the_four_methods_are_ranked_and_drawn():
    outputs = outputs_of(
        "1-four-methods", {"pretrain_steps": 2, "pretrain_threads": 1, "filters": 4}
    )
    (table,) = having("text/markdown", outputs)
    assert all(f"| {name}" in table for name in ("lstm-mann", "ntm-mann", "meta-lstm", "finetune"))
    assert len(set(having("image/png", outputs))) == 5


def test_a_new_method_is_ranked_and_a_faulty_one_is_caught():
    outputs = outputs_of("2-your-own-method", {"filters": 4})
    sound, faulty = [html for html in having("text/html", outputs) if "<table" in html]
    assert sound.count(">ok<") == sound.count("<td") > faulty.count(">ok<")
    (table,) = having("text/markdown", outputs)
    ranked = table.split("###")[1]
    assert "| prototypes" in ranked and "| centred" not in ranked and "| centred" in table
    assert len(having("image/png", outputs)) == 1
