"""From an image file, however it was saved, to the pixels that a person sees in it."""

import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO
from zipfile import BadZipFile

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from kshotbench.datasets.bank import Bytes, Framing
from kshotbench.datasets.io import depth
from kshotbench.errors import InputError

COMMON_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
REFUSED_FORMATS = {"EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
"""Pillow can hand these to another program, such as Ghostscript, or only reads their headers."""
_EXTENSIONS = Image.registered_extensions()
FORMATS = tuple(
    dict.fromkeys([*COMMON_FORMATS, *(f for f in Image.ID if f not in REFUSED_FORMATS)])
)
SUFFIXES = tuple(suffix for suffix, name in _EXTENSIONS.items() if name in (*FORMATS, "MPO"))
MOST_PIXELS = 250_000_000
UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, BadZipFile, zlib.error)
DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
"""Pillow's names for colour that is stored in 16 bits, with the order of its two bytes."""
PADDING = "gray"


@dataclass(frozen=True)
class Preparation:
    """How a picture becomes a bank's image."""

    height: int
    width: int
    channels: int | None = None
    """None keeps one channel for a picture that is all grey, and else three."""
    inverted: bool = False
    """Whether black becomes 255, as ink does in Omniglot."""
    filtered: bool = True
    """Smooth resampling, or else the nearest pixel."""
    value_range: tuple[float, float] | None = None
    """For images of more than 8 bits: the source values that become black and white."""
    framing: Framing = "stretch"


@contextmanager
def without_pillows_limit() -> Iterator[None]:
    """Ours is the limit that counts. Pillow's is global, so lift it around threads that read."""
    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = usual


@contextmanager
def opened(file: IO[bytes], name: str, formats: tuple[str, ...] = FORMATS) -> Iterator[Image.Image]:
    """Only the header is read at first. Errors inside the block are told as the file's."""
    try:
        with without_pillows_limit(), file, Image.open(file, formats=formats) as image:
            if image.width * image.height > MOST_PIXELS:
                raise InputError(
                    f"{name} has {image.width}x{image.height} pixels, and the limit is "
                    f"{MOST_PIXELS:,}. Scale it down."
                )
            yield image
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is unreadable: it is damaged, or in no format that Pillow knows. "
            "Convert it to PNG, or remove it."
        ) from None
    except UNREADABLE:
        raise InputError(f"{name} is cut off or unreadable. Replace it or remove it.") from None


def prepare(image: Image.Image, how: Preparation) -> Bytes:
    """-> [C,H,W]"""
    # A large JPEG decodes at a smaller scale. Stretched images are tiny, and can afford a margin.
    margin = 8 if how.framing == "stretch" else 1.5
    image.draft(None, (int(margin * how.width), int(margin * how.height)))
    if is_deep(image):
        image = _eight_bits(image, how.value_range)
    ImageOps.exif_transpose(image, in_place=True)
    image = _resized(opaque(image), how)
    if how.channels:
        image = image.convert("L" if how.channels == 1 else "RGB")
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if not how.channels and (planes == planes[0]).all():
        planes = planes[:1]
    return np.ascontiguousarray(255 - planes if how.inverted else planes)


def _resized(image: Image.Image, how: Preparation) -> Image.Image:
    size = (how.width, how.height)
    if how.framing == "stretch":
        resampling = Image.Resampling.LANCZOS if how.filtered else Image.Resampling.NEAREST
        return image.resize(size, resampling, reducing_gap=3)
    if how.framing == "crop":
        return ImageOps.fit(image, size, Image.Resampling.BICUBIC)
    # Pillow's own `pad` fails on a strip that would be less than a pixel wide.
    scale = min(how.width / image.width, how.height / image.height)
    width, height = (max(1, round(scale * side)) for side in image.size)
    canvas = Image.new(image.mode, size, PADDING)
    corner = ((how.width - width) // 2, (how.height - height) // 2)
    canvas.paste(image.resize((width, height), Image.Resampling.BICUBIC), corner)
    return canvas


def restore(planes: Bytes, inverted: bool) -> Image.Image:
    """A bank's image [C,H,W] as a picture again."""
    planes = 255 - planes if inverted else planes
    return Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits a channel. The header is enough to tell."""
    return image.mode.startswith(("I", "F")) or bool(DEEP_COLOUR.fullmatch(_stored_mode(image)))


def deep_values(image: Image.Image) -> depth.Values:
    """The upright values of a deep image, as [H,W] or [H,W,channels]."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(image))
    # Pillow keeps only the high byte of deep colour. Told the opposite order, it gives the low one.
    stored = _stored_mode(image)
    order = stored[-1].replace("N", "L" if sys.byteorder == "little" else "B")
    swapped = stored[:-1] + {"L": "B", "B": "L"}[order]
    assert isinstance(image, ImageFile.ImageFile) and image.fp
    twin = Image.open(image.fp, formats=FORMATS)
    twin.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in twin.tile
    ]
    low, high = (np.asarray(ImageOps.exif_transpose(own), np.uint16) for own in (twin, image))
    return high << 8 | low


def sample_values(image: Image.Image) -> depth.Values:
    """What `depth.choose_range` needs to know of a deep image."""
    return depth.sample(np.atleast_3d(deep_values(image))[..., :3])


def _stored_mode(image: Image.Image) -> str:
    tiles = getattr(image, "tile", None)
    arguments = tiles[0][3] if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _eight_bits(image: Image.Image, value_range: depth.Range | None) -> Image.Image:
    """Pillow's own conversion clips deep images, or leaves them nearly black."""
    values = deep_values(image)
    scaled = depth.to_bytes(values, value_range)
    if values.ndim == 2 and "transparency" in image.info:
        scaled[values == image.info["transparency"]] = 255
    if image.mode == "RGBA":
        scaled[..., 3] = values[..., 3] >> 8
    return Image.fromarray(scaled)


def opaque(image: Image.Image) -> Image.Image:
    """On white, unless all that is drawn is white."""
    if not image.has_transparency_data:
        return image.convert("L" if image.mode in ("1", "L") else "RGB")
    image = image.convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if np.asarray(flat).min() == 255 and image.getchannel("A").getbbox():
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")
    return flat
