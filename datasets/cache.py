"""The cache of decoded images, in the user's cache folder."""

import hashlib
import inspect
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from kshotbench.datasets.bank import Bytes, Pixels
from kshotbench.files import digest, replacing, write_text

log = logging.getLogger("kshotbench")

Classes = Mapping[str, Bytes]
"""The images [n,C,H,W] of each class, by name."""


def cache_folder() -> Path:
    return user_cache_path("kshotbench")


def store(classes: Classes) -> Pixels:
    """Write images to the cache, with the classes in the order of their names."""
    names = tuple(sorted(classes))
    images = np.ascontiguousarray(np.concatenate([classes[name] for name in names]))
    content = digest(hashlib.sha256(images.data).hexdigest(), images.shape)
    path = cache_folder() / "banks" / f"{content}.npy"
    with replacing(path) as file:
        np.save(file, images)
    _, channels, height, width = images.shape
    counts = tuple(len(classes[name]) for name in names)
    return Pixels(path, content, (channels, height, width), names, counts)


def cached(name: str, source: object, decode: Callable[[], Classes]) -> Pixels:
    """The result of `decode`, which runs again only if `source` or the decoding code changes."""
    decoders = (Path(inspect.getfile(decode)), Path(__file__).with_name("sources.py"))
    code = [path.read_text("utf-8") for path in decoders]
    index = cache_folder() / "banks" / f"{digest(source, code)}.json"
    if index.exists():
        content, shape, classes, counts = json.loads(index.read_bytes())
        path = index.with_name(f"{content}.npy")
        if path.exists():
            return Pixels(path, content, tuple(shape), tuple(classes), tuple(counts))
    log.info("Preparing %s. This happens once.", name)
    new = store(decode())
    write_text(index, json.dumps([new.digest, new.image_shape, new.classes, new.counts]))
    return new
