"""From the settings that a user gave to those that a cell really runs with."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kshotbench.bench.cell.experiment import is_pretrained, task_of
from kshotbench.bench.cell.usable_classes import serving, ways_for_every_class
from kshotbench.bench.spec import settings
from kshotbench.bench.spec.overrides import typed
from kshotbench.bench.spec.suite import Suite, validate
from kshotbench.bench.spec.tasks import Shape
from kshotbench.datasets.bank import Bank
from kshotbench.errors import InputError, unknown
from kshotbench.methods.contract.base import (
    FROZEN_SETTINGS,
    IMAGE_AUGMENTATIONS,
    Settings,
    Task,
    Training,
)
from kshotbench.methods.contract.registry import AUGMENTATIONS, Registration
from kshotbench.methods.layers.encoders import HUB, lookup_encoder

log = logging.getLogger("kshotbench")


class Resolved(NamedTuple):
    method: Registration
    shape: Shape
    """The task that the settings are for."""
    config: Settings
    changed: list[str]
    """The settings that differ from the method's defaults."""
    ignored: dict[str, str]
    """Those that can have no effect here, each with the reason. They keep their defaults."""


def resolve(
    method: Registration, shape: Shape, values: Mapping[str, object], bank: Bank, protocol: str
) -> Resolved:
    task = task_of(bank, protocol, shape)
    defaults = defaults_of(method, task)
    values = {key: typed(method.cls.Config, key, value) for key, value in values.items()}

    def config_with(given: Mapping[str, object]) -> Settings:
        config = validate(method.cls.Config, {**defaults, **given}, method.name)
        return _within_the_data(_within_the_encoder(config, given), bank, shape)

    usual = config_with({}).model_dump(mode="json")
    if values.get("encoder", usual.get("encoder")) != usual.get("encoder"):
        defaults.pop("filters", None)  # A recipe's width is meant for its own encoder.
    ignored = _ignored(method, config_with(values), task, bank)
    if shape.varied or shape.regression:
        ignored["train_ways"] = f"training has the episodes of {shape}"
    config = config_with({key: value for key, value in values.items() if key not in ignored})
    if conflict := config.conflict(task):
        raise InputError(f"{method.name}: {conflict}")
    if isinstance(config, Training):
        _check(method, config, task)
    resolved = config.model_dump(mode="json")
    changed = [key for key in resolved if resolved[key] != usual[key]]
    if "train_ways" in changed and "train_ways" not in values:
        changed.remove("train_ways")  # It follows from `quarter_turns`.
    return Resolved(method, shape, config, changed, ignored)


def defaults_of(method: Registration, task: Task) -> dict[str, object]:
    defaults, fields = method.defaults(task), method.cls.Config.model_fields
    if issubclass(method.cls.Config, Training):
        encoder = str(defaults.get("encoder", fields["encoder"].default))
        if len(task.image_shape) == 1 and not lookup_encoder(encoder).vectors:
            defaults["encoder"] = "basis" if task.regression else "mlp"
        if method.cls.has("make_optimizer"):
            defaults["optimizer"] = "own"
    return defaults


def _within_the_encoder(config: Settings, given: Collection[str]) -> Settings:
    """A recipe's stages are turned off where they cannot apply. The row's label then shows it."""
    if not isinstance(config, Training):
        return config
    outside, off = config.encoder.startswith(HUB), dict[str, object]()
    if outside or config.encoder == "pixels":
        off = {"pretrain_steps": 0, "recentre": False}
    config = config.model_copy(update={key: off[key] for key in off.keys() - given})
    if not (config.pretrain_steps or outside or "freeze_encoder" in given):
        config = config.model_copy(update={"freeze_encoder": False})
    if config.pretrain_steps and config.freeze_encoder:
        return config
    defaults = {name: Training.model_fields[name].default for name in FROZEN_SETTINGS}
    return config.model_copy(update=defaults)


def _within_the_data(config: Settings, bank: Bank, shape: Shape) -> Settings:
    """`train_ways` is lowered to what the data allows, so that the record tells what ran."""
    if not isinstance(config, Training) or not (wanted := getattr(config, "train_ways", 0)):
        return config
    if shape.varied or shape.regression:  # It trains on the task's own kind of episode.
        return config.model_copy(update={"train_ways": 0})
    usable = serving(bank, Shape(ways=2, shots=shape.shots), config.train_queries)
    most = max(2, ways_for_every_class(usable, config.quarter_turns))
    return config.model_copy(update={"train_ways": min(wanted, most)})


def _ignored(method: Registration, config: Settings, task: Task, bank: Bank) -> dict[str, str]:
    reasons = config.ignored(task)
    if isinstance(config, Training):
        for name in {"filters", "last_relu"} - lookup_encoder(config.encoder).settings.keys():
            reasons[name] = f"the encoder {config.encoder} does not take it"
        if config.quarter_turns and "train" not in bank.turned:
            reasons["quarter_turns"] = f"{bank.name} has no quarter turns"
        if not bank.photos:
            reasons["average_mirror"] = f"in {bank.name}, a mirror image may be of another class"
        if method.cls.has("classify"):
            reasons["train_queries"] = "the method trains on single inputs"
        if method.cls.has("make_optimizer"):
            reasons["optimizer"] = "the method makes its own"
    return reasons


def _check(method: Registration, config: Training, task: Task) -> None:
    name, outside = method.name, config.encoder.startswith(HUB)
    if config.augmentation and config.augmentation not in AUGMENTATIONS:
        if not AUGMENTATIONS:
            raise InputError(
                f"No augmentation is registered as {config.augmentation!r}. Give its --plugin."
            )
        raise unknown("augmentation", config.augmentation, AUGMENTATIONS)
    if len(task.image_shape) == 1 and not lookup_encoder(config.encoder).vectors:
        raise InputError(
            f"The encoder {config.encoder} needs images. For vectors, use mlp or pixels."
        )
    if (
        task.regression
        and config.steps
        and method.cls.has("classify")
        and not config.freeze_encoder
    ):
        raise InputError(f"{name} is trained to classify, so it cannot regress. Use its bare name.")
    if config.optimizer == "own" and not method.cls.has("make_optimizer"):
        raise InputError(f"{name} has no optimiser of its own. Choose adamw, sgd or muon.")
    if config.pretrain_steps and config.encoder == "pixels":
        raise InputError(f"{name} runs on pixels, so it has no encoder to pretrain. Set one.")
    if config.freeze_encoder and not (config.pretrain_steps or outside):
        raise InputError(
            f"{name}: freeze_encoder would keep random weights. Set pretrain_steps, or use an "
            "encoder from the hub."
        )


def refuse_idle_options(
    given: Collection[str], suite: Suite, flags: settings.Layer, cells: Sequence[Resolved]
) -> None:
    """Every option must change some cell. `steps` is a budget, and may go unused."""
    idle = {".".join(address): reason for address, reason in _idle(flags, cells).items()}
    idle.pop("steps", None)
    if "queries" in given and suite.protocol != "episodic":
        idle["queries"] = f"the {suite.protocol} protocol has no query set"
    trained = [cell for cell in cells if isinstance(cell.config, Training)]
    if suite.mirror and "mirror" in given and trained and not any(map(_augments, trained)):
        idle["mirror"] = "no method augments its training images"
    if "pretrain_threads" in given and not any(is_pretrained(cell.config) for cell in cells):
        idle["pretrain_threads"] = "no method has a shared pretraining"
    for name, reason in idle.items():
        raise InputError(f"{name} would have no effect: {reason}. Leave it out.")


def _augments(cell: Resolved) -> bool:
    return any(getattr(cell.config, key) for key in IMAGE_AUGMENTATIONS if key not in cell.ignored)


def warn_of_idle_settings(layer: settings.Layer, cells: Sequence[Resolved]) -> None:
    """A suite file may keep settings for methods and tasks that only its options bring in."""
    for address, reason in _idle(layer, cells).items():
        log.warning("The suite's setting %s has no effect: %s.", ".".join(address), reason)


def _idle(layer: settings.Layer, cells: Sequence[Resolved]) -> dict[settings.Address, str]:
    methods = ", ".join(dict.fromkeys(cell.method.name for cell in cells))
    tasks = ", ".join(dict.fromkeys(str(cell.shape) for cell in cells))
    unreached = f"it reaches none of {methods} trained at {tasks}"
    idle = {address: unreached for address, _ in settings.leaves(layer)}
    kinds = {(cell.method.name, cell.shape, *cell.ignored): cell for cell in cells}
    for cell in kinds.values():
        for address in idle.keys() & settings.reaching(layer, cell.method, cell.shape):
            if reason := cell.ignored.get(address[-1]):
                idle[address] = f"for {cell.method.name}, {reason}"
            else:
                del idle[address]
    return idle
