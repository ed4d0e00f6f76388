"""Reports are made to be shared, so a path in one keeps only its last part."""

import re
from typing import Any

_SLASH = r"(?:/|\\\\?)"
_ROOT = r"(?:file://|[A-Za-z]:|~[\w.-]*|\.\.)"
_FOLDER = r"""[^/\\\n"]*[^/\\\s"'~=(] (?<![ ]\.\.) (?<![ ]\.) (?<![ ][A-Z]:)"""
"""Its name may hold spaces, but may not end as the text before another path would."""
_FOLDERS = re.compile(
    rf"""(?<![\w./\\-])
    (?: {_ROOT} {_SLASH} (?!/) (?:{_FOLDER} {_SLASH})* | {_SLASH} (?:{_FOLDER} {_SLASH})+ )""",
    re.VERBOSE,
)
_WHOLE_PATH = re.compile(rf"(\w\w+:(?!//))?{_ROOT}?{_SLASH}(?!/).*?([^/\\]+)[/\\]*", re.DOTALL)


def without_folders(text: str) -> str:
    """A message, less the folders of each path that is absolute or leads out of this folder."""
    return _FOLDERS.sub("", text)


def public(value: Any) -> Any:
    """The value of a setting, less the folders of any such paths in it."""
    if isinstance(value, dict):
        return {public(key): public(item) for key, item in value.items()}
    if isinstance(value, list):
        return [public(item) for item in value]
    if not isinstance(value, str):
        return value
    if (path := _WHOLE_PATH.fullmatch(value)) and not value.startswith("\\"):
        return (path[1] or "") + path[2]  # It keeps a prefix such as `hub:`.
    return without_folders(value)
