"""Before 0.6.0, a method's bare name meant the recipe that is now its `:end-to-end` variant."""

from kshotbench.bench.store.records import Record

BARE_NAMES = (
    *("lstm-mann", "ntm-mann", "meta-lstm", "finetune", "maml"),
    *("snail", "protonet", "matchingnet", "r2d2"),
)
SETTINGS_OF = {
    **dict.fromkeys(BARE_NAMES, ()),
    "ntm-mann:feedforward": ("controller",),
    "ntm-mann:ntm": ("addressing",),
    "ntm-mann:ntm-feedforward": ("addressing", "controller"),
    "meta-lstm:sgd": ("gates",),
    "maml:first-order": ("second_order",),
    "maml:anil": ("frozen",),
    "maml:meta-sgd": ("inner_rates",),
    "matchingnet:fce": ("reads", "train_ways", "batch"),
}
"""Each name whose recipe has changed, with the settings in which it differed from the bare name."""


def as_named_now(record: Record) -> Record:
    """The record with the name and the changed settings that give its recipe in this release."""
    cell = record.cell
    if cell.method not in SETTINGS_OF or "recentre" in cell.settings or record.submitted:
        return record
    name = f"{cell.method.partition(':')[0]}:end-to-end"
    return record.model_copy(
        update={
            "cell": cell.model_copy(update={"method": name}),
            "origin": record.origin.model_copy(update={"method": name}),
            "changed": list(dict.fromkeys([*record.changed, *SETTINGS_OF[cell.method]])),
        }
    )
