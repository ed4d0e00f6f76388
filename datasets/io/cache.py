"""The cache of decoded images, in the user's cache folder."""

import hashlib
import inspect
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from numpy.lib.format import write_array_header_1_0

from kshotbench.datasets.bank import Bytes, Pixels
from kshotbench.files import cache_folder, digest, replacing, sweep, write_text

log = logging.getLogger("kshotbench")

DECODERS = ("sources.py", "pictures.py", "decoding.py", "../custom/layouts.py")

Classes = Mapping[str, Bytes]
"""The images [n,C,H,W] of each class, by name."""


def store(classes: Classes) -> Pixels:
    """Write images to the cache, with the classes in the order of their names."""
    names = tuple(sorted(classes))
    counts = tuple(len(classes[name]) for name in names)
    _, channels, height, width = classes[names[0]].shape
    shape, checksum = (sum(counts), channels, height, width), hashlib.sha256()
    for name in names:
        checksum.update(classes[name].tobytes())
    content = digest(checksum.hexdigest(), shape)
    pixels = Pixels(content, (channels, height, width), names, counts)
    sweep(pixels.path.parent)
    with replacing(
        pixels.path
    ) as file:  # A class at a time, so that the images are never held twice.
        write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        file.writelines(classes[name].tobytes() for name in names)
    return pixels


def cached(name: str, source: object, decode: Callable[[], Classes]) -> Pixels:
    """The result of `decode`, which runs again only if `source` or the decoding code changes.

    The warnings that it gave are given again each time.
    """
    decoders = (Path(inspect.getfile(decode)), *map(Path(__file__).parent.joinpath, DECODERS))
    code = [path.read_text("utf-8") for path in decoders]
    index = cache_folder() / "banks" / f"{digest(source, code)}.json"
    if index.exists():
        content, shape, classes, counts, told = json.loads(index.read_bytes())
        old = Pixels(content, tuple(shape), tuple(classes), tuple(counts))
        if old.path.exists():
            for warning in told:
                log.warning("%s", warning)
            return old
    log.info("Preparing %s. This happens once.", name)
    warnings = []

    def keep(record: logging.LogRecord) -> bool:
        warnings.extend([record.getMessage()] * (record.levelno == logging.WARNING))
        return True

    log.addFilter(keep)
    try:
        new = store(decode())
    finally:
        log.removeFilter(keep)
    write_text(index, json.dumps([new.digest, new.image_shape, new.classes, new.counts, warnings]))
    return new
