"""`fit` on pixels and on vectors. Its tests with a model are beside those of `pretrained`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import kshotbench
from helpers import AWKWARD, command, folder_of, save
from kshotbench import InputError
from kshotbench.bench.commands.fit import heads, selection
from kshotbench.bench.commands.fit.selection import Labelled

PIXELS = ("--encoder", "pixels")


def clouds(count, seed, classes=4, size=12):
    """Vectors around the same means in every call, and their labels."""
    means = np.random.default_rng(0).normal(0, 0.7, (classes, size))
    labels = np.arange(classes).repeat(count)
    return means[labels] + np.random.default_rng([1, seed]).normal(size=(len(labels), size)), labels


def fitted(vectors, labels, **options):
    options = {"encoders": "standardised", "quiet": True} | options
    return kshotbench.fit(list(zip(vectors, labels, strict=True)), **options)


@pytest.fixture
def closed_form_heads(monkeypatch):
    """Many fits are affordable without the logistic ones."""
    monkeypatch.setattr(selection, "heads_for", lambda *sizes: heads.heads_for(*sizes)[-2:])


def test_from_a_folder_to_labels_and_a_report():
    folder_of("d", {"a": 8, "b": 8, "c": 8})
    folder_of("strangers", {"z": 1}, seed=1)
    os.renames("d/a/7.png", "new.png")
    os.renames("d/b/7.png", "d/c/misfiled.png")
    Path("d/none").mkdir()
    outcome = command("fit", "d", "--out", "c.safetensors", *PIXELS, "--set=keep_duplicates=true")
    assert outcome.status == 0 and "empty folders: d/none" in outcome.err
    assert "Likely wrong labels: 1\n  d/c/misfiled.png looks like b" in outcome.out
    assert "Accuracy 95.7%" in outcome.out and "Accuracy against labels" in outcome.out
    page = Path("c.report.html").read_text()
    assert page.count("data:image/jpeg") == 1 and ">c/misfiled.png" in page
    shutil.rmtree("d")

    rows = command("predict", "--model", "c.safetensors", "new.png", "strangers").out.splitlines()
    assert rows[0] == "path,label,probability,known"
    assert rows[1].startswith("new.png,a,") and rows[1].endswith(",true")
    assert rows[2].endswith(",false")
    classifier, image = kshotbench.load("c.safetensors"), Image.open("new.png")
    assert classifier.confusion_matrix().to_numpy().tolist() == [[7, 0, 0], [0, 7, 0], [0, 1, 8]]
    forms = [
        "new.png",
        image,
        np.array(image),
        torch.tensor(np.array(image)).permute(2, 0, 1) / 255,
    ]
    found = classifier.predict(forms, top=5)
    assert list(found["label"]) == ["a"] * 4 and np.ptp(found["probability"]) < 1e-5
    assert np.allclose(found[["probability", "probability_2", "probability_3"]].sum(axis=1), 1)
    assert "label_4" not in found and kshotbench.predict("c.safetensors", image)["label"][0] == "a"


def test_the_logistic_head_is_scikit_learns():
    linear_model = pytest.importorskip("sklearn.linear_model")
    vectors, labels = (own[3:] for own in clouds(8, 0))
    features = torch.tensor(vectors / 4).float()
    problem = heads.Problem(features, torch.tensor(labels), torch.ones(1, len(labels)), 4)
    weight, bias = heads.Head("", heads.logistic, 0.03).fit(problem)
    theirs = linear_model.LogisticRegression(C=1 / 0.03, class_weight="balanced", tol=1e-8)
    expected = theirs.fit(vectors / 4, labels).predict_proba(vectors / 4)
    assert np.allclose((features @ weight + bias).softmax(-1)[0], expected, atol=0.01)


def test_choosing_among_many_does_not_flatter_the_accuracy(monkeypatch):
    """On noise the best of ten encoders looks well above chance, and the stated figure does not."""
    monkeypatch.setattr(selection, "heads_for", lambda *sizes: heads.heads_for(*sizes)[-1:])
    data, random = Labelled(torch.arange(40) % 2, torch.arange(40), 2), torch.manual_seed(0)
    stated, best = [], []
    for _ in range(12):
        noise = {str(name): torch.randn(40, 8, generator=random) for name in range(10)}
        found = selection.select(noise, data, lambda _: None)
        stated.append(found.curve[-1][1])
        best.append(data.accuracy(found.best.answers.choices))
    assert np.mean(stated) < 0.56 and np.mean(best) > 0.6


def test_what_is_stated_holds_on_new_inputs(closed_form_heads):
    vectors, labels = clouds(250, 1000)
    covered, rejected, overconfidence = [], [], []
    for seed in range(25):
        classifier = fitted(*clouds(10, seed), settings={"false_rejections": 10})
        probabilities, known, _ = classifier(torch.tensor(vectors).float())
        confidence, answers = probabilities.max(1)
        accuracy, (low, high) = (answers.numpy() == labels).mean(), classifier.summary.interval
        covered.append(low <= 100 * accuracy <= high)
        rejected.append(1 - known.float().mean())
        overconfidence.append(confidence.mean() - accuracy)
    assert np.mean(covered) >= 0.9 and abs(np.mean(overconfidence)) < 0.05
    assert classifier.summary.false_rejections == 10 and abs(np.mean(rejected) - 0.1) < 0.03
    assert not classifier.predict(vectors[:20] + 4)["known"].any()


@pytest.mark.parametrize("counts", [(2, 2), (2, 9, 30), (3, 3, 3)])
def test_the_fewest_examples_serve_and_the_stated_rate_is_one_that_they_allow(counts):
    labels = np.arange(len(counts)).repeat(counts)
    vectors = 9 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(len(labels), 3))
    classifier = fitted(vectors, labels, out="c.safetensors", encoders=())
    assert list(classifier.predict(vectors)["label"]) == list(map(str, labels))
    assert classifier.summary.false_rejections == pytest.approx(max(5, 100 / (len(labels) + 1)))


def test_near_copies_do_not_vouch_for_each_other(closed_form_heads):
    random = np.random.default_rng(0)
    for index in range(24):
        picture = random.integers(0, 230, (32, 32, 3))
        for copy in range(3):
            save((picture + 8 * copy).astype("uint8"), f"d/{index % 2}/{index}-{copy}.png")
    honest, fooled = (
        kshotbench.fit("d", encoders="pixels", settings={"keep_duplicates": keep}).summary.accuracy
        for keep in (False, True)
    )
    assert honest < 75 and fooled > 95


def test_the_users_test_inputs_are_scored_and_never_fitted_to(closed_form_heads):
    train, (vectors, labels) = clouds(6, 0), clouds(9, 1)
    data = {
        "train": list(zip(*train, strict=True)),
        "test": list(zip(vectors, labels, strict=True)),
    }
    classifier = kshotbench.fit(data, encoders="standardised")
    found = classifier.predict(vectors)
    assert found.equals(fitted(*train).predict(vectors))
    assert (classifier.summary.examples, classifier.summary.held_out) == (24, 36)
    assert classifier.summary.accuracy == pytest.approx(
        100 * (found["label"] == labels.astype(str)).mean()
    )


def test_a_tables_columns_are_matched_by_title_and_names_stay_text(closed_form_heads):
    names, random = AWKWARD[:2], np.random.default_rng(0)
    rows = [
        f"{names[n % 2]},{n % 2 + random.normal(0, 0.05)},{random.normal(0, 900)}"
        for n in range(20)
    ]
    Path("t.csv").write_text("\n".join(["label,width,mass", *rows]))
    Path("new.csv").write_text("mass,width\n500,0\n-500,1\n")
    assert "Encoder: standardised" in command("fit", "t.csv", "--out", "c.safetensors").out
    lines = command("predict", "--model", "c.safetensors", "new.csv", "--top", 2).out.splitlines()
    assert ["'=SUM(A1)" in line.split("true")[0] for line in lines[1:]] == [True, False]
    assert "<script>" not in Path("c.report.html").read_text()


@pytest.mark.parametrize(
    "counts,more,words",
    [
        ({"a": 3}, [], "has only the class a"),
        ({}, [], "has no images"),
        ({"a": 3, "b": 1}, [], "b has 1"),
        ({"a": 2, "b": 2}, ["--out", "c.pt"], "Name a .safetensors or .onnx"),
        ({"a": 2, "b": 2}, ["--out", "mine.safetensors"], "is no fitted classifier"),
        ({"a": 2, "b": 2}, ["--encoder", "unit"], "no encoder of images"),
        ({"a": 2, "b": 2}, [*PIXELS, "--set=crop=true"], "crop has no effect"),
        ({"a": 2, "b": 2}, ["--set=image_size=32"], "image_size has no effect"),
        ({"a": 2, "b": 2}, ["--set=false_rejections=0"], "greater than 0"),
    ],
)
def test_what_cannot_be_fitted_is_one_line(counts, more, words):
    Path("d").mkdir()
    Path("mine.safetensors").write_text("mine")
    outcome = command("fit", folder_of("d", counts), "--out", "c.safetensors", *more)
    assert outcome.status == 2 and words in outcome.err and outcome.err.count("\n") == 1
    assert not list(Path().glob("c.*")) and Path("mine.safetensors").read_text() == "mine"


def test_a_fitted_file_refuses_what_it_cannot_do(closed_form_heads):
    vectors, labels = clouds(3, 0)
    classifier = fitted(vectors, labels, out="c.safetensors")
    Path("cut.safetensors").write_bytes(Path("c.safetensors").read_bytes()[:-20])
    for call, words in [
        (lambda: classifier.predict(vectors[:, :5]), "takes vectors of 12"),
        (lambda: classifier.predict(vectors, top=0), "1 or more"),
        (lambda: kshotbench.predict("c.safetensors", "support", vectors), "its own classes"),
        (lambda: kshotbench.load("cut.safetensors"), "is damaged"),
        (lambda: kshotbench.run(model="c.safetensors"), "is a fitted classifier"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
