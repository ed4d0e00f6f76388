"""A fingerprint of the code that a cell runs, so that changed code never returns an old number.

It covers a module and all the project's modules that it imports, directly or not. Comments,
docstrings and layout do not count.
"""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from kshotbench.files import digest

HARNESS = "kshotbench.bench.experiment"
BYSTANDERS = {
    "kshotbench",
    "kshotbench.bench.records",
    "kshotbench.errors",
    "kshotbench.files",
    "kshotbench.methods.registry",
}
"""Modules that are imported on the way, but decide no score."""


def fingerprint(cls: type) -> str:
    sources: dict[str, str] = {}
    homes = [sys.modules[base.__module__] for base in cls.__mro__]
    for module in (sys.modules[HARNESS], *homes):
        if module is homes[0] or _is_ours(module):
            _collect(module, sources)
    return digest(cls.__qualname__, sorted(sources.values()))


def _is_ours(module: ModuleType) -> bool:
    return module.__name__.startswith("kshotbench.")


def _collect(module: ModuleType, sources: dict[str, str]) -> None:
    if module.__name__ in sources or module.__name__ in BYSTANDERS or not module.__file__:
        return
    text = Path(module.__file__).read_bytes()
    sources[module.__name__], imports = _read(text, module.__package__)
    for name in imports:
        if (other := sys.modules.get(name)) and _is_ours(other):
            _collect(other, sources)


@cache
def _read(source: bytes, package: str | None) -> tuple[str, list[str]]:
    tree = _WithoutProse().visit(ast.parse(source))
    return digest(ast.unparse(tree)), list(_imports(tree, package))


def _imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in node.names)


class _WithoutProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
