"""What an encoder would cost, where its features come from a cache instead."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

import torch
from torch import nn

from kshotbench.bench.cell.protocols import Feed
from kshotbench.methods.contract.base import Method
from kshotbench.methods.contract.per_image import Encode
from kshotbench.methods.layers.encoders import Encoder
from kshotbench.methods.pretrained import Pretrained

SLOW = 0.05
"""A batch that takes this many seconds is large enough to time."""


def cached_networks(model: Method, feed: Feed) -> dict[nn.Module, Encode]:
    """Each network whose features may come from a cache, with the function that computes them."""
    if isinstance(model, Pretrained):
        return {model.network: model.network}
    return {encoder.blocks: encoder.compute for encoder in _frozen_encoders(model, feed)}


def hidden_seconds(model: Method, feed: Feed, work: Callable[[], object]) -> float:
    """For one input: the time of the cached networks that `work` does without running."""
    networks, ran = cached_networks(model, feed), set[nn.Module]()
    if not networks:
        return 0
    hooks = [own.register_forward_pre_hook(lambda module, _: ran.add(module)) for own in networks]
    try:
        work()
    finally:
        for hook in hooks:
            hook.remove()
    return sum(_seconds_for_an_input(networks[own], feed) for own in networks if own not in ran)


@torch.no_grad()
def fill_cache(model: Method, feed: Feed) -> float:
    """Have a frozen encoder's features of the feed's split ready, and return their cost in seconds.

    The cost is estimated, so that it is the same whether or not another method had paid it.
    """
    if not feed.frozen:
        return 0
    places, seconds = feed.frozen.places[None, :1], 0.0
    inputs = feed.renderer(places)
    for encoder in _frozen_encoders(model, feed):
        with feed.autocast(), feed.frozen.serving([inputs], [places]):
            encoder(inputs)
        seconds += len(feed.frozen.places) * _seconds_for_an_input(encoder.compute, feed)
    return seconds


def _frozen_encoders(model: Method, feed: Feed) -> list[Encoder]:
    modules = model.modules() if feed.frozen else ()
    return [module for module in modules if isinstance(module, Encoder) and module.frozen]


@torch.no_grad()
def _seconds_for_an_input(network: Encode, feed: Feed) -> float:
    renderer = feed.renderer

    def seconds(count: int) -> float:
        began = perf_counter()
        with feed.autocast():
            features = network(
                renderer(torch.arange(count, device=renderer.device) % renderer.count)
            )
        features.sum().item()  # This waits for a GPU.
        return perf_counter() - began

    count = min(4, renderer.inputs_at_once)
    seconds(count)
    while count < renderer.inputs_at_once and seconds(count) < SLOW:
        count = min(4 * count, renderer.inputs_at_once)
    return median(seconds(count) for _ in range(5)) / count
