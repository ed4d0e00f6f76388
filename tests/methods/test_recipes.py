"""The shared encoder's recipe, and the recentring of drawings."""

from pathlib import Path

import pytest
import torch
from torch.nn.functional import interpolate, pad

from helpers import noise_bank, plan, record
from kshotbench.bench.report.commands import command
from kshotbench.bench.report.labels import gather
from kshotbench.bench.run.runner import prepare
from kshotbench.bench.store.renamed import NEW_NAMES
from kshotbench.methods.contract.discovery import entries
from kshotbench.methods.layers.recentring import Recentre


def cross(size, left, top):
    image = torch.zeros(1, 1, 4, 4)
    image[..., 1, :] = image[..., 2] = 1
    image = interpolate(image, size)
    return pad(image, (left, 40 - size - left, top, 32 - size - top))


def test_a_drawing_is_the_same_wherever_it_is_and_nearly_so_however_large():
    first, moved, larger = (Recentre()(cross(*at)) for at in ((12, 1, 2), (12, 25, 17), (24, 3, 4)))
    torch.testing.assert_close(first, moved, atol=1e-4, rtol=0)
    assert torch.cosine_similarity(first.flatten(), larger.flatten(), 0) > 0.97
    assert not Recentre()(torch.zeros(1, 3, 8, 8)).any()


def test_bare_and_wired_names_share_one_pretraining_and_only_wired_ones_are_hand_built(glyphs):
    bare = [name for name in entries() if f"{name}:end-to-end" in entries()]
    wired = [name for name in entries() if name.endswith(":wired")]
    cells = {name: plan(glyphs, name)[0] for name in [*bare, *wired]}
    assert len({planned.pretrained for planned in cells.values()}) == 1
    assert plan(glyphs, "snail", seeds=[1])[0].pretrained != cells["snail"].pretrained
    for name in wired:
        for own, hand_built in ((name, True), (name.removesuffix(":wired"), False)):
            settings = cells[own].cell.settings
            start = settings.get("start") or settings["head_start"]
            assert (start in ("slots", "wired", "means", "zero")) == hand_built


def test_a_suite_file_of_format_1_keeps_its_recipes_and_says_so(glyphs, caplog):
    def cells(text, **options):
        Path("s.toml").write_text(text)
        found = prepare("s.toml", options, "glyphs", [], "cpu", 1, None).cells
        return [(p.cell.method, p.cell.settings["encoder"], p.changes) for p in found]

    text = 'methods = ["maml", "maml:anil"]\ntasks = ["3w1s"]\nsettings.maml.lr = 0.1\n'
    assert cells("format = 2\n" + text)[0] == ("maml", "resnet", ["lr=0.1"]) and not caplog.text
    old = [("maml:end-to-end", "small", ["lr=0.1"]), ("maml:end-to-end-anil", "small", [])]
    assert cells(text) == old and "`format = 2`" in caplog.text
    assert cells(text, methods=["maml"]) == old[:1]
    assert all(name in entries() for pair in NEW_NAMES.items() for name in pair)


def test_only_known_drawings_are_recentred(glyphs):
    names = [plan(b, "r2d2")[0].experiment.build().encoder.name for b in (glyphs, noise_bank())]
    assert names == ["resnet-16 (recentred)", "resnet-16"]


@pytest.mark.parametrize(
    "changes,following",
    [
        ({"encoder": "conv4"}, {"filters": 0}),
        ({"pretrain_steps": 0}, {"freeze_encoder": False}),
        (
            {"encoder": "pixels"},
            {"filters": 0, "recentre": False, "freeze_encoder": False, "pretrain_steps": 0},
        ),
    ],
)
def test_what_follows_from_a_setting_is_listed_as_changed(glyphs, changes, following):
    (planned,) = plan(glyphs, "ntm-mann", changes=changes)
    assert {key: planned.cell.settings[key] for key in planned.changed} == changes | following


@pytest.mark.parametrize(
    "old,settings,words",
    [
        ("protonet", {}, "--method protonet:end-to-end "),
        ("ntm-mann:ntm", {}, "--method ntm-mann:end-to-end-ntm "),
        ("maml:anil", {}, "--method maml:end-to-end-anil "),
        ("protonet", {"recentre": True}, "--method protonet "),
    ],
)
def test_the_command_of_an_old_record_runs_its_old_recipe(old, settings, words):
    (entry,) = gather([record(method=old, settings=settings)])
    assert words in command(entry) and entry.cell.method == old
