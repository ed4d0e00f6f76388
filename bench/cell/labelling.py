"""Labelling new inputs with a trained model and a user's own support set."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from kshotbench.bench.spec.suite import validate
from kshotbench.bench.store import weights
from kshotbench.bench.store.records import Origin
from kshotbench.errors import InputError
from kshotbench.methods.contract.base import Method, Task
from kshotbench.methods.contract.discovery import lookup

log = logging.getLogger("kshotbench")


@torch.no_grad()
def probabilities(
    model: Method, examples: Tensor, labels: Tensor, queries: Iterable[Tensor], device: torch.device
) -> Tensor:
    """examples [S,...], labels [S] and batches of queries [Q,...] -> probabilities [all Q,N]"""
    state = model.adapt(examples[None].to(device), labels[None].to(device))
    logits = [model.predict(state, batch[None].to(device))[0] for batch in queries]
    return torch.cat(logits).softmax(-1)


def restore(origin: Origin, file: Path | None, ways: int, examples: int) -> Method:
    if origin.protocol == "online":
        raise InputError("This model was trained online. Use one from the episodic protocol.")
    cls = lookup(origin.method).cls
    config = validate(cls.Config, origin.settings, origin.method)
    shape = origin.task
    task = Task(shape.ways, shape.shots, origin.image_shape, train_classes=origin.train_classes)
    with torch.random.fork_rng([]):
        model = cls(replace(task, ways=ways), config)
    try:
        if file:
            weights.load(model, file)
    except RuntimeError:
        if ways == task.ways:
            raise InputError(f"{file} does not fit {origin.method}'s code. Train again.") from None
        raise InputError(
            f"This {origin.method} is tied to {task.ways} classes, and the support set has {ways}. "
            f"Train it with --task {ways}w{shape.shots}s, or use protonet or finetune."
        ) from None
    if examples > model.capacity():
        raise InputError(
            f"This {origin.method} holds {model.capacity()} examples, and the support set has "
            f"{examples}. Use fewer, or train it with more shots."
        )
    if model.transductive:
        log.warning("%s is transductive: each answer depends on the other images.", origin.method)
    return model
