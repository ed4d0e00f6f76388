"""Files as people have them give the same result as clean ones."""

import shutil
import unicodedata
import zlib
from pathlib import Path
from struct import pack

import numpy as np
import pytest
from PIL import Image

from helpers import folder_of, save
from kshotbench import InputError
from kshotbench.datasets import catalog
from kshotbench.datasets.io import decoding, pictures
from kshotbench.datasets.io.pictures import Preparation, prepare
from kshotbench.datasets.options import Options

RANDOM = np.random.default_rng(0)


def colour(height=24, width=24):
    return RANDOM.integers(0, 256, (height, width, 3), "uint8")


def grey(height=24, width=24):
    return colour(height, width)[..., :1].repeat(3, -1)


def ink():
    return (grey() > 128).astype("uint8") * 255


def turned(pixels):
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was held on its side.
    return Image.fromarray(np.rot90(pixels)), {"exif": exif}


def clear_ground(pixels):
    return Image.fromarray(np.dstack([np.zeros_like(pixels), 255 - pixels[..., 0]])), {}


def clear_palette(pixels):
    image = Image.fromarray(pixels[..., 0] // 255).convert("P")
    image.putpalette([0] * 6)
    return image, {"transparency": 1}


def as_mode(mode, **options):
    return lambda pixels: (Image.fromarray(pixels).convert(mode), options)


def deep(kind):
    return lambda pixels: (Image.fromarray((pixels[..., 0].astype("u2") * 257).astype(kind)), {})


FORMS = {
    "a.PNG": (colour(), as_mode("RGB")),
    "b.webp": (colour(31, 40), as_mode("RGB", lossless=True)),
    "c.BMP": (colour(50, 20), as_mode("RGB")),
    "d.tiff": (colour(), as_mode("CMYK")),
    "e.png": (ink(), as_mode("1")),
    "f.png": (ink(), as_mode("P")),
    "g.png": (grey(), as_mode("L")),
    "h.png": (grey(), deep("<u2")),
    "i.tif": (grey(), deep(">u2")),
    "j.png": (grey(), clear_ground),
    "k.png": (ink(), clear_palette),
    "l.png": (colour(20, 30), turned),
    "m.tif": (colour(20, 30), turned),
    "n.png": (colour(), as_mode("RGBA")),
    "o.png": (grey(), as_mode("LA")),
    "p.png": (
        255 - (white := ink()),
        lambda _: (Image.fromarray(np.dstack([white * 0 + 255, 255 - white[..., 0]])), {}),
    ),
}
CLASSES = ["007", "NA", "café crème", "漢字"]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_pixels_that_it_shows(name):
    pixels, write = FORMS[name]
    image, options = write(pixels)
    save(image, name, **options)
    with Image.open(name) as saved:
        planes = prepare(saved, Preparation(*pixels.shape[:2], 3))
    assert np.array_equal(planes, pixels.transpose(2, 0, 1))


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_turned_jpeg(mode):
    pixels = colour(2, 3).repeat(16, 0).repeat(16, 1)
    image, options = turned(pixels)
    save(image.convert(mode), "a.JPG", quality=100, subsampling=0, **options)
    with Image.open("a.JPG") as saved:
        assert np.allclose(
            prepare(saved, Preparation(32, 48, 3)), pixels.transpose(2, 0, 1), atol=4
        )


def test_an_awkward_folder_and_its_zip_have_the_digest_of_their_clean_twin():
    for index, (name, (pixels, write)) in enumerate(FORMS.items()):
        label = CLASSES[index % 4]
        save(pixels, f"clean/{label}/{99 - index}.png")
        image, options = write(pixels)
        save(image, f"awkward/wrapper/{unicodedata.normalize('NFD', label)}/{name}", **options)
    litter = [".DS_Store", "007/Thumbs.db", "007/._a.PNG", "notes.txt", "NA/read me.txt"]
    for name in [*litter, "__MACOSX/007/a.png", "NA/.ipynb_checkpoints/b.png"]:
        (path := Path("awkward/wrapper", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("not an image")
    Path("awkward/wrapper/007/loop").symlink_to("..")
    clean, awkward = catalog.load("clean"), catalog.load("awkward")
    Path("awkward/wrapper/007/loop").unlink()
    zipped = catalog.load(shutil.make_archive("packed", "zip", "awkward"))
    assert clean.pixels.classes == tuple(CLASSES) and clean.pixels.counts == (4,) * 4
    assert clean.digest == awkward.digest == zipped.digest


def test_size_and_channels_follow_the_images_unless_set():
    for index in range(4):
        save(grey(300, 400), f"grey/{index % 2}/{index}.png")
    assert catalog.load("grey").pixels.image_shape == (1, 84, 84)
    assert catalog.load(str(folder_of("tiny", {"a": 2, "b": 2}))).pixels.image_shape == (3, 20, 20)
    assert catalog.load("tiny", Options(image_size=32, channels=1)).pixels.image_shape == (
        1,
        32,
        32,
    )


def test_workers_decode_as_one_process_does(monkeypatch):
    folder = folder_of("a", {"x": 70, "y": 70})
    alone = catalog.load("a")
    monkeypatch.setattr(decoding, "WORTH_WORKERS", 0)
    assert catalog.load(shutil.make_archive("a", "zip", folder)).digest == alone.digest
    (folder / "y/5.png").write_bytes((folder / "y/5.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"y/5\.png is cut off"):
        catalog.load("a")


@pytest.mark.parametrize(
    "module,limit,words",
    [
        (pictures, "MOST_PIXELS", r"0\.png has 20x20 pixels"),
        (decoding, "MOST_IMAGES", "There are 4 images"),
        (decoding, "MOST_BYTES", "smaller image_size"),
    ],
)
def test_limits_are_met_before_any_decoding(monkeypatch, module, limit, words):
    folder_of("a", {"x": 2, "y": 2})
    monkeypatch.setattr(module, limit, 3)
    monkeypatch.delattr(decoding, "prepare")
    with pytest.raises(InputError, match=words):
        catalog.load("a")


def drawings(folder, suffix, change=lambda values: values):
    """Grey images that get brighter from class to class, and together run from 0 to 255."""
    values = np.random.default_rng(0).integers(0, 106, (4, 3, 16, 16))
    for kind, index in np.ndindex(4, 3):
        pixels = (values[kind, index] + 50 * kind).astype("uint8")
        save(change(pixels), f"{folder}/{kind}/{index}.{suffix}")
    return catalog.load(folder)


@pytest.mark.parametrize(
    "suffix,change,value_range",
    [
        ("pgm", lambda x: x, None),
        ("jp2", lambda x: x, None),
        ("tif", lambda x: (x / 255 * 4095).round().astype("u2"), (0, 4095)),
        ("tif", lambda x: x.astype("i4"), (0, 255)),
        ("tif", lambda x: x.astype("i4") * 8 - 1000, (-1000, 1040)),
        ("tif", lambda x: (x / 255).astype("f4"), (0, 1)),
        ("tif", lambda x: (x.astype("f4") - 128) / 64, (-2, 127 / 64)),
    ],
)
def test_one_scale_serves_a_whole_dataset(suffix, change, value_range):
    bank = drawings("deep", suffix, change)
    assert bank.digest == drawings("clean", "png").digest and bank.value_range == value_range


@pytest.mark.parametrize("odd", [np.nan, np.inf, -3.4e38, 65535])
def test_a_missing_or_hot_pixel_does_not_set_the_scale(odd):
    def change(pixels):
        values = pixels.astype("f4")
        values.flat[1 : 1 + (pixels.sum() % 4 == 0)] = odd
        return values

    bank = drawings("deep", "tif", change)
    assert bank.value_range == (0, 255)
    assert abs(bank.pixels.read().mean() - drawings("clean", "png").pixels.read().mean()) < 0.5


def test_colour_of_twelve_bits_keeps_its_low_byte():
    def chunk(kind, data):
        return pack(">I", len(data)) + kind + data + pack(">I", zlib.crc32(kind + data))

    pixels = colour()
    rows = b"".join(b"\0" + (row.astype("u2") * 16).astype(">u2").tobytes() for row in pixels)
    header = chunk(b"IHDR", pack(">IIBBBBB", 24, 24, 16, 2, 0, 0, 0))
    content = header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    Path("d/a").mkdir(parents=True)
    Path("d/a/0.png").write_bytes(b"\x89PNG\r\n\x1a\n" + content)
    assert np.array_equal(catalog.load("d").pixels.read()[0], pixels.transpose(2, 0, 1))


def test_postscript_is_never_handed_to_another_program():
    folder_of("d", {"a": 2, "b": 2})
    save(colour(), "d/a/figure.eps")
    assert catalog.load("d").pixels.counts == (2, 2)
    Path("d/a/figure.eps").rename("d/a/figure.png")
    with pytest.raises(InputError, match=r"figure\.png is unreadable"):
        catalog.load("d")
