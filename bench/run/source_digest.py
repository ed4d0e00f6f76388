"""Digests of files. That of Python source leaves out all that cannot change what it computes."""

import ast
import hashlib
import re
from functools import cache
from pathlib import Path

from kshotbench.files import digest

MISSING = "missing"
MESSAGE_CALL = re.compile(r"print|\w+\.(debug|info|warn|warning|error)")


def of_file(path: Path) -> str:
    try:
        if path.suffix == ".py":
            return of_source(path.read_bytes())
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return MISSING


@cache
def of_source(source: bytes) -> str:
    """Comments, docstrings, layout, the wording of messages and Python's version do not count."""
    try:
        return digest(_describe(ast.parse(source), in_message=False))
    except SyntaxError:
        return digest(source.hex())


def _describe(node: object, in_message: bool) -> object:
    if isinstance(node, list):
        parts = (_describe(item, in_message) for item in node if not _is_prose(item, in_message))
        return list(parts)
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("kshotbench"):
        return [[alias.name, alias.asname] for alias in node.names]  # Its file may move.
    if isinstance(node, ast.Raise):
        in_message = True
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        in_message = bool(MESSAGE_CALL.fullmatch(ast.unparse(node.value.func)))
    if isinstance(node, ast.JoinedStr):  # Some versions of Python leave empty pieces in it.
        node.values = [piece for piece in node.values if getattr(piece, "value", None) != ""]
    # New versions of Python add fields, which are empty in code that does not use them.
    fields = {name: value for name, value in ast.iter_fields(node) if value not in (None, [])}
    if not fields.get("is_lazy"):  # Python 3.15 adds it to every import, as a number.
        fields.pop("is_lazy", None)
    return [type(node).__name__, {k: _describe(v, in_message) for k, v in fields.items()}]


def _is_prose(node: object, in_message: bool) -> bool:
    """A docstring, or the text of an error or a log line."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and in_message
    return in_message and isinstance(node, ast.JoinedStr)
