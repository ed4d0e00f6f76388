"""Before 0.6.0, a method's bare name meant the recipe that is now its `:end-to-end` variant."""

from collections.abc import Mapping
from typing import Any

from kshotbench.bench.store.records import Record

BARE_NAMES = (
    *("lstm-mann", "ntm-mann", "meta-lstm", "finetune", "maml"),
    *("snail", "protonet", "matchingnet", "r2d2"),
)
VARIANTS = (
    *("ntm-mann:feedforward", "ntm-mann:ntm", "ntm-mann:ntm-feedforward", "meta-lstm:sgd"),
    *("maml:first-order", "maml:anil", "maml:meta-sgd", "matchingnet:fce"),
)
NEW_NAMES = {
    **{name: f"{name}:end-to-end" for name in BARE_NAMES},
    **{name: name.replace(":", ":end-to-end-") for name in VARIANTS},
}


def name_now(record: Record) -> str:
    """The name under which this release has the record's recipe."""
    cell = record.cell
    return cell.method if record.submitted else recipe_name(cell.method, cell.settings)


def recipe_name(method: str, settings: Mapping[str, object]) -> str:
    """`settings` are all those that were stored with the method. 0.6.0 added `recentre` to them."""
    return method if "recentre" in settings else NEW_NAMES.get(method, method)


def with_new_names(values: Any) -> Any:
    """The contents of a suite of format 1, with each method under the name of its recipe now."""
    if isinstance(values, list):
        return list(map(with_new_names, values))
    if not isinstance(values, dict):
        return values
    renamed = {NEW_NAMES.get(key, key): with_new_names(value) for key, value in values.items()}
    if isinstance(methods := values.get("methods"), list | tuple):
        renamed["methods"] = [NEW_NAMES.get(str(name), name) for name in methods]
    return renamed
