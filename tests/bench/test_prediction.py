import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import kshotbench
from helpers import command, folder_of, save
from kshotbench import InputError
from kshotbench.bench.commands.predict import _prepared
from kshotbench.bench.store import records
from kshotbench.datasets import catalog, resampling
from kshotbench.datasets.custom import reading
from kshotbench.datasets.custom.examples import Examples

METHODS = ["protonet", "matchingnet", "r2d2", "finetune", "nearest", "lstm-mann", "ntm-mann"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, served):
    """A record of each method, trained on one folder and tested on four classes of another."""
    root = tmp_path_factory.mktemp("trained")
    source = folder_of(root / "source", {f"c{index}": 5 for index in range(30)})
    mine = folder_of(root / "mine", dict.fromkeys("wxyz", 4), seed=1)
    small = {
        "pretrain_steps": 30,
        "pretrain_batch": 24,
        "steps": 40,
        "episodes": 10,
        "validations": 1,
        "validation_episodes": 4,
    }
    frame = kshotbench.run(
        dataset=source, test_dataset=mine, methods=METHODS, tasks=["3w1s"], settings=small, out=root
    )
    assert set(frame["dataset"]) == {"source to mine"}
    return {name: next(root.glob(f"records/{name}.*")) for name in METHODS}


def photos(counts):
    """A support folder with these counts, and one more image of each class to label."""
    folder_of("support", {name: count + 1 for name, count in counts.items()}, seed=2)
    Path("new").mkdir()
    for name in counts:
        Path(f"support/{name}/0.png").rename(f"new/{name}.png")


@pytest.mark.parametrize("name", METHODS[:5])
def test_any_number_of_classes_and_uneven_shots(trained, name):
    photos({"007": 1, "NA": 4, "b c": 2, "é": 1, "z": 7})
    frame = kshotbench.predict(trained[name], "support", "new")
    assert frame["label"].tolist() == [Path(path).stem for path in frame["path"]]
    assert frame["probability"].between(0.2, 1).all() and len(frame) == 5


def test_weights_a_record_and_a_folder_of_one_run_agree(trained):
    photos({"=a": 1, "b": 2})
    record = trained["finetune"]
    with pytest.raises(InputError, match="holds 7 runs"):
        kshotbench.predict(record.parents[1], "support", "new")
    Path("one").mkdir()
    shutil.copy(record, "one")
    with pytest.raises(InputError, match="are missing"):
        kshotbench.predict("one", "support", "new")
    name = records.load(record).weights
    weights = shutil.copy(record.parents[1] / "weights" / name, "one")
    outputs = {
        command("predict", "--model", run, "--support", "support", "new/b.png", "new").out
        for run in (record, "one", weights)
    }
    (output,) = outputs
    assert [row["label"] for row in csv.DictReader(io.StringIO(output))] == ["b", "'=a", "b"]
    assert output.startswith("path,label,probability\n")


def test_a_method_tied_to_its_task_says_so(trained):
    photos({"a": 9, "b": 9, "c": 1, "d": 1})
    with pytest.raises(InputError, match="tied to 3 classes, and the support set has 4"):
        kshotbench.predict(trained["lstm-mann"], "support", "new")
    shutil.rmtree("support/d")
    assert len(kshotbench.predict(trained["lstm-mann"], "support", "new")) == 4
    assert len(kshotbench.predict(trained["ntm-mann"], "support", "new")) == 4


def test_every_file_is_labelled_or_named(trained):
    photos({"a": 1, "b": 1})
    image, latin = Image.open("new/b.png"), os.fsdecode(b"caf\xe9")
    for name in ("b.ppm", "b.jp2", f"{latin}/b.tga", "no suffix"):
        save(image, f"new/{name}", format=None if "." in name else "PNG")
    Path("new/photo.heic").write_text("not readable")
    Path("support/a/notes.txt").write_text("no image")
    Path("support/b").rename(f"support/{latin}")
    outcome = command("predict", "--model", trained["nearest"], "--support", "support", "new")
    labels = [row["label"] for row in csv.DictReader(io.StringIO(outcome.out))]
    assert labels == ["a", *["caf%E9"] * 5]
    assert "new/photo.heic" in outcome.err and "support/a/notes.txt" in outcome.err


def test_images_in_memory_get_the_answers_of_their_files(trained):
    photos({"a": 2, "b": 2})
    run, files = trained["nearest"], ["new/a.png", "new/b.png"]
    expected = kshotbench.predict(run, "support", files)
    pictures = list(map(Image.open, files))
    pixels = np.stack(pictures)
    planes = torch.tensor(pixels).permute(0, 3, 1, 2)
    pairs = [(Image.open(path), path.parent.name) for path in Path("support").glob("*/*")]
    for images in (pictures, pixels, planes, planes / 255, [files[0], pixels[1]]):
        for support in ("support", pairs):
            frame = kshotbench.predict(run, support, images)
            assert frame[["label", "probability"]].equals(expected[["label", "probability"]])
    assert frame["path"].tolist() == ["new/a.png", "input 1"]
    assert kshotbench.predict(run, "support", pictures[1])["label"].tolist() == ["b"]
    dim = [kshotbench.predict(run, "support", own) for own in (planes // 4, planes // 4 / 255)]
    assert dim[0].equals(dim[1])
    with pytest.raises(InputError, match="takes images, not vectors of 5"):
        kshotbench.predict(run, "support", np.ones(5))


def test_deep_images_keep_the_scale_of_the_training_data():
    """The classes differ in brightness alone, which a scale for each image would hide."""
    texture = np.random.default_rng(0).integers(0, 300, (60, 16, 16))
    for index, values in enumerate(texture):
        save((values + 250 * (index % 15)).astype("u2"), f"deep/c{index % 15}/{index}.tif")
    kshotbench.run(dataset="deep", methods=["nearest"], tasks=["2w1s"], episodes=2, out="out")
    bank, origin = catalog.load("deep"), records.load(next(Path("out").glob("records/*"))).origin
    assert origin.value_range == bank.value_range == (0, 3799)
    for name in ("c0", "c7"):
        shutil.copytree(f"deep/{name}", f"support/{name}")
    with reading.listed(Path("support")) as listing:
        (images,) = _prepared([Examples(listing)], origin, kshotbench.load("out"))
    stored = {image.tobytes() for image in bank.pixels.read()}
    assert len(images) == 8 and all(image.tobytes() in stored for image in images)


def test_vectors_are_labelled_from_arrays_and_from_tables(trained):
    labels = np.arange(60) % 15
    vectors = (np.eye(15)[labels] + np.random.default_rng(0).normal(0, 0.05, (60, 15))).astype("f4")
    record = records.load(trained["nearest"])
    origin = record.origin.model_copy(update={"image_shape": (15,)})
    Path("run.json").write_text(record.model_copy(update={"origin": origin}).model_dump_json())
    table = pd.DataFrame(vectors).add_prefix("f")
    table[:15].assign(label=labels[:15]).to_csv("support.csv")
    table[15:].iloc[:, ::-1].to_csv("reordered.csv", index=False)
    np.save("new.npy", vectors[15:])
    for new in ("new.npy", "reordered.csv", vectors[15:], vectors[15:].tolist()):
        frame = kshotbench.predict("run.json", "support.csv", new)
        assert frame["label"].tolist() == list(map(str, labels[15:]))
    with pytest.raises(InputError, match="takes vectors of 15, not vectors of 14"):
        kshotbench.predict("run.json", "support.csv", vectors[0, 1:])


def test_bad_input_is_named(trained):
    photos({"a": 1, "b": 1})
    Path("junk.safetensors").write_text("junk")
    good = trained["nearest"]
    for run, support, image, words in [
        ("junk.safetensors", "support", "new", "damaged"),
        ("none", "support", "new", "no run at"),
        (good, "none", "new", "no support folder"),
        (good, "new", "new", "folder of its own"),
        (good, "support", "none.png", "none.png"),
        (good, "support", "junk.safetensors", "unreadable"),
    ]:
        outcome = command("predict", "--model", run, "--support", support, image)
        assert outcome.status == 2 and words in outcome.err


@pytest.mark.parametrize("name", ["omniglot", "omniglot:homework"])
def test_original_drawings_are_prepared_as_in_training(real_data, name):
    from kshotbench.datasets.builtin.omniglot import _originals
    from kshotbench.datasets.io.sources import Tree

    bank = catalog.load(name)
    with Tree(_originals()[0]) as tree:
        for character, label in enumerate(bank.pixels.classes[:2]):
            with tree.picture(next(file for file in tree.names if label in file)) as image:
                save(image, f"support/{character}/drawing.png")
    assert Image.open("support/0/drawing.png").size == (105, 105)
    with reading.listed(Path("support")) as listing:
        images = Examples(listing).prepared(resampling.preparation(bank))
    assert np.array_equal(images, bank.pixels.read()[[0, 20]])
