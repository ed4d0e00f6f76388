"""On a tiny model of the same family, made here, so that nothing is downloaded."""

import json
from pathlib import Path

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import kshotbench
from helpers import build, command, episode, folder_of, plan
from kshotbench import register
from kshotbench.methods.pretrained import Pretrained


def make_model(folder, seed=0):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
    network = Dinov2Model(Dinov2Config(**sizes, image_size=16)).eval()
    network.save_pretrained(folder)
    moments = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(moments))
    return network


@pytest.fixture
def tiny(tmp_path):
    make_model(tmp_path / "tiny")
    return {"model": str(tmp_path / "tiny"), "resolution": 16}


def test_features_are_the_models_own_and_are_computed_once(tiny, monkeypatch):
    network, model = make_model("same"), build("pretrained", **tiny).float().eval()
    images = (episode(model.task)[0].float() * 255).round() / 255
    pixels = (images.flatten(0, 1).expand(-1, 3, -1, -1) - 0.5) / 0.25
    expected = normalize(network(pixel_values=pixels).pooler_output)
    assert_close(model.embed(images).flatten(0, 1), expected)
    monkeypatch.delattr(Pretrained, "_encode")
    again = build("pretrained:ridge", **tiny).float()
    assert torch.equal(again.embed(images.flip(1)), model.embed(images).flip(1))


@pytest.mark.parametrize("classifier", ["centroid", "ridge"])
def test_passes_the_audit(tiny, classifier):
    register("tiny", tiny | {"classifier": classifier})(Pretrained)
    assert [finding.fault for finding in kshotbench.check("tiny")] == [""] * 10


def test_other_weights_in_the_same_folder_make_another_cell(tiny, glyphs):
    before = plan(glyphs, "pretrained", changes=tiny)[0].cell.key
    make_model(tiny["model"], seed=1)
    assert plan(glyphs, "pretrained", changes=tiny)[0].cell.key != before


def test_it_is_ranked_apart_and_predicts(tiny):
    folder_of("d", dict.fromkeys("abcdef", 3))
    options = [f"--set={key}={value}" for key, value in tiny.items()]
    cells = ["--method", "pretrained", "--method", "nearest", "--task", "2w1s", "--episodes", 10]
    outcome = command("run", "--dataset", "d", *cells, *options, "--jobs", 1)
    ranked, apart = outcome.out.split("outside data")
    assert outcome.status == 0 and "pretrained" not in ranked and "tiny" in apart
    record = next(Path().rglob("records/pretrained*"))
    assert set(kshotbench.predict(record, "d", "d/c")["label"]) == {"c"}


def test_a_model_that_cannot_be_had_is_one_line(glyphs):
    Path("empty").mkdir()
    outcome = command("run", "--dataset", "glyphs", "--method", "pretrained", "--set=model=empty")
    assert outcome.status == 2 and "has no config.json" in outcome.err
