"""Before 0.6.0, a method's bare name meant the recipe that is now its `:end-to-end` variant."""

from kshotbench.bench.store.records import Record

BARE_NAMES = (
    *("lstm-mann", "ntm-mann", "meta-lstm", "finetune", "maml"),
    *("snail", "protonet", "matchingnet", "r2d2"),
)
VARIANTS = ("ntm-mann:feedforward", "ntm-mann:ntm", "ntm-mann:ntm-feedforward", "meta-lstm:sgd")
NEW_NAMES = {
    **{name: f"{name}:end-to-end" for name in BARE_NAMES},
    **{name: name.replace(":", ":end-to-end-") for name in VARIANTS},
}
SETTINGS_OF = {
    "maml:first-order": ["second_order"],
    "maml:anil": ["frozen"],
    "maml:meta-sgd": ["inner_rates"],
    "matchingnet:fce": ["reads", "train_ways", "batch"],
}
"""Variants whose former recipe has no name now, with the settings that make it."""


def as_named_now(record: Record) -> Record:
    """The record with the name and the changed settings that give its recipe in this release."""
    cell, extra = record.cell, SETTINGS_OF.get(record.cell.method, [])
    name = NEW_NAMES.get(cell.method.partition(":")[0] if extra else cell.method)
    if not name or record.submitted or "recentre" in cell.settings:  # 0.6.0 added that setting.
        return record
    return record.model_copy(
        update={
            "cell": cell.model_copy(update={"method": name}),
            "origin": record.origin.model_copy(update={"method": name}),
            "changed": list(dict.fromkeys([*record.changed, *extra])),
        }
    )
