"""Telling an installed library's files from a user's own, wherever Python finds them."""

import sys
import sysconfig
from functools import cache
from pathlib import Path

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_library(file: str | Path) -> bool:
    """Whether the file came with Python or was put in place by an installer."""
    path = Path(file).absolute()
    if path.is_relative_to(STANDARD_LIBRARY) or {"site-packages", "dist-packages"} & {*path.parts}:
        return True
    roots = (root for entry in sys.path if (root := Path(entry).absolute()) in path.parents)
    return any(path.relative_to(root).parts[0] in _installed_in(root) for root in roots)


@cache
def _installed_in(folder: Path) -> set[str]:
    """The top-level names in a folder such as `pip install --target` fills for PYTHONPATH."""
    listings = (path.read_text("utf-8") for path in folder.glob("*.dist-info/RECORD"))
    return {line.split(",")[0].split("/")[0] for text in listings for line in text.splitlines()}
