"""On tiny models of each family, made here, so that nothing is downloaded."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image, ImageOps
from torch.nn.functional import normalize
from torch.testing import assert_close

import kshotbench
from helpers import build, command, episode, folder_of, noise_bank, plan, save
from kshotbench import InputError, Task, register
from kshotbench.bench.report.api import Leaderboard
from kshotbench.bench.run.jobs import score_cell
from kshotbench.bench.run.runner import prepare
from kshotbench.methods.layers import hub_cache
from kshotbench.methods.layers.hub import HubEncoder, digest_of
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


def wide_stripes(root, classes="abcdef", count=3):
    """Wide pictures that differ between classes only in colours of one brightness."""
    colours = [
        (200, 60, 60),
        (60, 131, 60),
        (80, 80, 255),
        (150, 90, 0),
        (0, 140, 160),
        (170, 50, 190),
    ]
    for name, colour in zip(classes, colours, strict=False):
        for index in range(count):
            noise = torch.randint(
                -40, 40, (24, 48, 1), generator=torch.manual_seed(ord(name) * 9 + index)
            )
            save(
                (torch.tensor(colour) + noise).clamp(0, 255).byte().numpy(),
                f"{root}/{name}/{index}.png",
            )


def shown_to(planned):
    """The first test episode's examples as bytes [S,C,H,W], and their rows in the bank."""
    feed, keys = planned.experiment.held_out("test", 1)
    part = feed.draw(keys).parts[0]
    return (255 * feed.renderer(part.places)[0]).round().byte(), part.draw.rows[0]


def cells_of(dataset, methods, **options):
    options |= {"methods": methods, "tasks": ["2w1s"], "episodes": 4}
    return prepare("quick", options, dataset, [], "cpu", 1, "out").cells


@pytest.mark.parametrize("where", ["dataset", "test dataset"])
def test_it_gets_whole_undistorted_colour_images_whatever_the_others_get(tiny, where):
    wide_stripes("d")
    options = tiny | {"resolution": 32, "image_size": 16, "channels": 1}
    if where == "test dataset":
        options = tiny | {"resolution": 32, "test_dataset": "d"}
    dataset = "d" if where == "dataset" else noise_bank()
    ours, other = cells_of(dataset, ["pretrained", "protonet"], **options)
    (images, rows), (small, same_rows) = shown_to(ours), shown_to(other)
    assert images.shape[1:] == (3, 32, 32) and small.shape[1] == 1
    assert ours.cell.dataset == other.cell.dataset and torch.equal(rows, same_rows)
    assert (images[:, :, :8] == 128).all() and (images[:, :, 24:] == 128).all()
    bank = ours.experiment.test_bank
    for image, row in zip(images, rows, strict=True):
        originals = [
            Image.open(path) for path in Path("d", bank.pixels.classes[row // 3]).iterdir()
        ]
        resized = (torch.tensor(np.array(own.resize((32, 16)))) for own in originals)
        assert any(own.equal(image[:, 8:24].permute(1, 2, 0)) for own in resized)
    record = score_cell(ours, Path("out"), lambda _: None)
    assert record.origin.image_shape == (3, 32, 32) and record.scores.accuracy > 90
    assert "Inputs: 32x32 colour." in Leaderboard.of([record]).render("md")


def test_a_test_dataset_without_files_keeps_its_own_images(tiny):
    bank = noise_bank(shape=(3, 20, 20))
    kshotbench.register_dataset("noise")(lambda: bank)
    (planned,) = cells_of(
        noise_bank(seed=1, shape=(1, 16, 16)), ["pretrained"], **tiny, test_dataset="noise"
    )
    assert planned.experiment.test_bank.pixels.digest == bank.pixels.digest
    assert planned.experiment.task.image_shape == (3, 20, 20)


def test_a_trained_hub_encoder_gets_the_original_images_and_can_be_scored_again(tiny):
    wide_stripes("d")
    file = Path(tiny["model"], "preprocessor_config.json")
    sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    file.write_text(json.dumps(json.loads(file.read_text()) | sizes))
    options = {"encoder": f"hub:{tiny['model']}", "steps": 1, "validation_episodes": 2}
    (planned,) = cells_of("d", ["protonet"], **options, validations=1)
    record = score_cell(planned, Path("out"), lambda _: None)
    assert (record.origin.image_shape, record.origin.framing) == ((3, 16, 16), "pad")
    weights = Path("out/weights", record.weights)
    (again,) = prepare("quick", {"tasks": ["2w1s"]}, "d", [], "cpu", 1, "out", model=weights).cells
    assert again.cell.dataset == planned.cell.dataset
    assert torch.equal(shown_to(again)[0], shown_to(planned)[0])


def test_a_fitted_file_holds_a_model_from_a_folder_and_exports_to_onnx(tiny):
    onnxruntime = pytest.importorskip("onnxruntime")
    wide_stripes("d", "abc")
    how = {"encoders": f"hub:{tiny['model']}", "settings": {"resolution": 16}}
    compared = {own.encoder for own in kshotbench.fit("d", **how).summary.tried}
    assert compared == {"hub:tiny", "hub:tiny (centre)"}
    how["settings"]["crop"] = False
    expected = kshotbench.fit("d", ["c.safetensors", "c.onnx"], **how).predict("d", novelty=True)
    shutil.rmtree(tiny["model"])
    found = kshotbench.load("c.safetensors").predict("d", novelty=True)
    assert found.equals(expected) and "".join(found["label"]) == "aaabbbccc"

    session = onnxruntime.InferenceSession("c.onnx")
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    size = (about["side"],) * 2
    images = [ImageOps.pad(Image.open(path), size, color="gray") for path in found["path"]]
    inputs = np.stack(images).transpose(0, 3, 1, 2).astype("float32") / 255
    probabilities, known, novelty = session.run(None, {"inputs": inputs})
    assert [about["classes"][index] for index in probabilities.argmax(1)] == list(found["label"])
    assert np.allclose(
        [probabilities.max(1), novelty], found[["probability", "novelty"]].T, atol=5e-3
    )
    assert list(known) == list(found["known"])
    assert b".py" not in Path("c.onnx").read_bytes()


def test_a_fitted_file_pins_a_model_from_the_hub(monkeypatch, tmp_path):
    commit, asked = "c" * 40, []
    make_model(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda _, **how: asked.append(how) or commit
    )
    wide_stripes("d", "ab")
    kshotbench.fit("d", "c.safetensors", encoders="hub:owner/pinned", settings={"resolution": 16})
    assert Path("c.safetensors").stat().st_size < Path(commit, "model.safetensors").stat().st_size
    assert kshotbench.load("c.safetensors").about.encoder.model == f"owner/pinned@{commit}"
    assert (asked[-1]["revision"], asked[-1]["local_files_only"]) == (commit, True)
    make_model(commit, seed=1)
    with pytest.raises(InputError, match="are not those that the classifier was fitted with"):
        kshotbench.load("c.safetensors")


def test_a_model_that_cannot_be_had_is_one_line(glyphs):
    Path("empty").mkdir()
    outcome = command("run", "--dataset", "glyphs", "--method", "pretrained", "--set=model=empty")
    assert outcome.status == 2 and "has no config.json" in outcome.err


SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = SIZES | {"intermediate_size": 16, "image_size": 16, "patch_size": 4}
TEXT = SIZES | {"intermediate_size": 16, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
MOMENTS = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}


def make_family(family):
    """Save a model as its family is published. Return its own way from a picture to features."""
    import transformers as hf

    torch.manual_seed(0)
    if family.startswith("timm"):
        return make_timm(family)
    towers = {"vision_config": VISION, "text_config": TEXT}
    if family == "vit":
        model = hf.ViTForImageClassification(hf.ViTConfig(**VISION))
    elif family == "mae":
        decoder = {f"decoder_{key}": value for key, value in SIZES.items()}
        model = hf.ViTMAEForPreTraining(hf.ViTMAEConfig(**VISION, **decoder))
    elif family == "clip":
        model = hf.CLIPModel(hf.CLIPConfig(**towers, projection_dim=8))
    elif family == "siglip":
        model = hf.SiglipModel(hf.SiglipConfig(**towers))
    else:
        config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
        model = hf.ResNetForImageClassification(config)
    model.eval().save_pretrained(family)
    kind = {"clip": "CLIP", "siglip": "Siglip"}.get(family, "ViT") + "ImageProcessor"
    square = {"height": 16, "width": 16}
    about = {"image_processor_type": kind, "size": square, "crop_size": square}
    about |= {f"image_{key}": value for key, value in MOMENTS.items()}
    Path(family, "preprocessor_config.json").write_text(json.dumps(about))
    processor = hf.AutoImageProcessor.from_pretrained(family)

    def features(picture):
        pixels = processor(picture, return_tensors="pt")["pixel_values"]
        if family in ("clip", "siglip"):
            return model.get_image_features(pixels).pooler_output
        if family == "resnet":
            return model.resnet(pixels).pooler_output.flatten(1)
        model.vit.config.mask_ratio = 0.0
        return model.vit(pixels).last_hidden_state[:, 0]

    return features


def make_timm(family):
    import timm

    name = family.replace("timm-", "test_")
    sizes = {"img_size": 16, "patch_size": 4, "depth": 1} if name == "test_vit" else {}
    model = timm.create_model(name, num_classes=3, **sizes).eval()
    usual = MOMENTS | {"input_size": [3, 16, 16], "fixed_input_size": bool(sizes), "crop_pct": 1}
    usual |= {"num_classes": 3, "classifier": model.pretrained_cfg["classifier"]}
    about = {"architecture": name, "num_classes": 3, "pretrained_cfg": usual, "model_args": sizes}
    Path(family).mkdir()
    Path(family, "config.json").write_text(json.dumps(about))
    safetensors.torch.save_file(model.state_dict(), f"{family}/model.safetensors")
    prepare = timm.data.create_transform((3, 16, 16), crop_pct=1, **MOMENTS)
    return lambda picture: model.forward_head(
        model.forward_features(prepare(picture)[None]), pre_logits=True
    )


@pytest.mark.filterwarnings("ignore::UserWarning:torchvision")
@pytest.mark.parametrize(
    "family", ["vit", "mae", "clip", "siglip", "resnet", "timm-resnet", "timm-vit"]
)
def test_each_family_gives_its_own_features_at_every_load_and_can_be_trained(family):
    reference = make_family(family)
    pixels = torch.randint(256, (1, 3, 16, 16), dtype=torch.uint8)
    expected = reference(Image.fromarray(pixels[0].permute(1, 2, 0).numpy()))
    assert_close(HubEncoder(family, (3, 16, 16)).eval()(pixels / 255), expected, atol=1e-4, rtol=0)

    grey = torch.rand(2, 1, 20, 20)
    first, second = (HubEncoder(family, (1, 20, 20), resolution=24).eval() for _ in range(2))
    assert torch.equal(first(grey), second(grey))
    assert first(grey).shape == (2, first.features)
    first.train()(grey).square().sum().backward()
    assert all(weight.grad is not None for weight in first.parameters() if weight.requires_grad)

    file = Path(family, "model.safetensors")
    weights = safetensors.torch.load(file.read_bytes())
    kept = {name: value for name, value in weights.items() if value.dim() != 4}
    safetensors.torch.save_file(kept, file)
    with pytest.raises(InputError, match=r"would be random|Missing key"):
        HubEncoder(family, (3, 16, 16))


def test_the_crop_is_the_models_own(tiny):
    file = Path(tiny["model"], "preprocessor_config.json")
    sizes = {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}
    file.write_text(json.dumps(json.loads(file.read_text()) | sizes))
    whole, cropped = (HubEncoder(tiny["model"], (3, 20, 20), crop=crop) for crop in (False, True))
    images = torch.rand(2, 3, 20, 20)
    assert_close(cropped(images), whole(images[..., 2:-2, 2:-2]))


def test_weights_in_torchs_own_format_give_the_same_features(tiny):
    images = torch.rand(2, 3, 16, 16)
    expected = HubEncoder(tiny["model"], (3, 16, 16), 16)(images)
    file = Path(tiny["model"], "model.safetensors")
    torch.save(safetensors.torch.load_file(file), file.with_name("pytorch_model.bin"))
    file.unlink()
    assert torch.equal(HubEncoder(tiny["model"], (3, 16, 16), 16)(images), expected)


def test_what_cannot_work_is_refused_while_planning(tiny, glyphs):
    from transformers import BertConfig, BertModel

    BertModel(BertConfig(**TEXT)).save_pretrained("text")
    shutil.copytree(tiny["model"], "cut")
    Path("cut/model.safetensors").write_bytes(b"cut off")
    for changes, words in [
        ({"resolution": 3}, "fails at 3 pixels"),
        ({"model": "text"}, "no image encoder"),
        ({"model": "cut"}, "cannot be loaded"),
        ({"revision": "v1"}, "has no revisions"),
        ({"model": "a/b@v1", "revision": "v2"}, "names a revision already"),
    ]:
        with pytest.raises(InputError, match=words) as refusal:
            plan(glyphs, "pretrained", changes=tiny | changes)
        assert "\n" not in str(refusal.value)
    with pytest.raises(InputError, match="vectors"):
        build("pretrained", Task(3, 1, (8,)), **tiny)


def test_a_revision_picks_the_files(monkeypatch, tmp_path):
    for seed, revision in enumerate(["v1", "v2"]):
        make_model(revision, seed)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _, revision, **__: revision)
    assert digest_of("owner/net@v1") == digest_of("v1") != digest_of("owner/net@v2")
    by_setting = build("pretrained", model="owner/net", revision="v2", resolution=16)
    by_name = build("pretrained", model="owner/net@v2", resolution=16)
    assert by_setting.identity == by_name.identity and by_name.encoder_name == "net@v2"


@pytest.mark.parametrize("harm", ["overwritten", "cut", "one vector"])
def test_a_damaged_feature_cache_is_rebuilt(tiny, harm, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    model = build("pretrained", **tiny).float()
    images = episode(model.task)[0].float()
    expected, file = model.embed(images), hub_cache.path()
    if harm == "one vector":
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("UPDATE vectors SET vector = zeroblob(64) WHERE rowid = 1")
    else:
        file.write_bytes(file.read_bytes()[:5000] if harm == "cut" else b"junk" * 2000)
    assert_close(model.embed(images), expected)
    monkeypatch.delattr(Pretrained, "_encode")
    assert_close(model.embed(images), expected)


@pytest.mark.parametrize("name", ["pretrained", "pretrained:ridge"])
def test_repeating_one_class_does_not_favour_it(tiny, name):
    """Ten copies of each example of one class weigh as much as four of each of every class."""
    model = build(name, **tiny).float()
    images, labels, queries, _ = episode(model.task, batch=1)

    def logits(copies):
        rows = torch.arange(labels.shape[1]).repeat_interleave(torch.tensor(copies)[labels[0]])
        return model.predict(model.adapt(images[:, rows].float(), labels[:, rows]), queries.float())

    assert_close(logits([10, 1, 1]), logits([4, 4, 4]), atol=1e-3, rtol=0)
