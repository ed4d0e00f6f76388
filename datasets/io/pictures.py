"""From an image file, however it was saved, to the pixels that a person sees in it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO
from zipfile import BadZipFile

import numpy as np
from PIL import Image, ImageOps

from kshotbench.datasets.bank import Bytes
from kshotbench.errors import InputError

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF")
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif")
MOST_PIXELS = 250_000_000
UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, BadZipFile, zlib.error)


@dataclass(frozen=True)
class Preparation:
    """How a picture becomes a bank's image. It is stretched to fit, so none of it is cut off."""

    height: int
    width: int
    channels: int | None = None
    """None keeps one channel for a picture that is all grey, and else three."""
    inverted: bool = False
    """Whether black becomes 255, as ink does in Omniglot."""
    filtered: bool = True
    """Lanczos resampling, or else the nearest pixel."""
    value_range: tuple[float, float] | None = None
    """For images of more than 8 bits: the source values that become black and white."""


@contextmanager
def opened(file: IO[bytes], name: str) -> Iterator[Image.Image]:
    """Only the header is read at first. Errors inside the block are told as the file's."""
    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None  # Ours is the limit that counts.
    try:
        with file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise InputError(
                    f"{name} has {image.width}x{image.height} pixels, and the limit is "
                    f"{MOST_PIXELS:,}. Scale it down."
                )
            yield image
    except UNREADABLE:
        raise InputError(f"{name} is cut off or unreadable. Replace it or remove it.") from None
    finally:
        Image.MAX_IMAGE_PIXELS = usual


def prepare(image: Image.Image, how: Preparation) -> Bytes:
    """-> [C,H,W]"""
    image.draft(None, (8 * how.width, 8 * how.height))  # A large JPEG decodes at a smaller scale.
    ImageOps.exif_transpose(image, in_place=True)
    resampling = Image.Resampling.LANCZOS if how.filtered else Image.Resampling.NEAREST
    image = _opaque(_eight_bits(image)).resize((how.width, how.height), resampling, reducing_gap=3)
    if how.channels:
        image = image.convert("L" if how.channels == 1 else "RGB")
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if not how.channels and (planes == planes[0]).all():
        planes = planes[:1]
    return np.ascontiguousarray(255 - planes if how.inverted else planes)


def restore(planes: Bytes, inverted: bool) -> Image.Image:
    """A bank's image [C,H,W] as a picture again."""
    planes = 255 - planes if inverted else planes
    return Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image, dtype=np.float32)
    if image.mode == "F":
        values = np.nan_to_num(values) * (255 if values.max() <= 1 else 1)
    else:
        values = np.where(values == image.info.get("transparency", -1), 255, values / 257)
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    """On white, unless all that is drawn is white."""
    if not image.has_transparency_data:
        return image.convert("L" if image.mode in ("1", "L") else "RGB")
    image = image.convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if np.asarray(flat).min() == 255 and image.getchannel("A").getbbox():
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")
    return flat
