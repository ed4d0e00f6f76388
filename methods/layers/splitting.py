"""Which part of an encoder an inner loop adapts, and which part all episodes share.

An encoder's blocks are its children that hold weights, in the order of their definition. If only
one child holds any, they are that child's blocks. `frozen` counts in quarters of the blocks,
rounded down, which for an encoder of four blocks is simply their number.
"""

from typing import NamedTuple

from torch import nn

from kshotbench.methods.layers.encoders import Encoder, is_frozen

QUARTERS = 4


class SplitEncoder(NamedTuple):
    shared: list[nn.Module]
    """The layers that come before any adapted weight, and so run once for each image."""
    rest: list[nn.Module]
    """The layers that run in each episode, with its weights."""
    blocks: dict[int, nn.Module]
    """The adapted blocks, by their number from 1."""
    weights: list[nn.Parameter]
    """The adapted weights. If there are none, the encoder is to be called whole."""


def split(encoder: nn.Module, frozen: int) -> SplitEncoder:
    blocks = _blocks(encoder)
    first = len(blocks) * frozen // QUARTERS
    if first == len(blocks):
        return SplitEncoder([encoder], [], {}, [])
    adapted = blocks[first:]
    # Weights that belong to no block, such as a class token, go with the first one.
    holders = adapted if first else [encoder]
    weights = dict.fromkeys(weight for holder in holders for weight in _adaptable(holder))
    shared, rest = _cut_before(adapted[0], encoder)
    return SplitEncoder(shared, rest, dict(enumerate(adapted, first + 1)), list(weights))


def has_hooks(module: nn.Module) -> bool:
    forward = module._forward_pre_hooks or module._forward_hooks
    return bool(forward or module._backward_pre_hooks or module._backward_hooks)


def _adaptable(module: nn.Module) -> list[nn.Parameter]:
    """Its weights, but for those of a frozen encoder."""
    if is_frozen(module):
        return []
    below = [weight for child in module.children() for weight in _adaptable(child)]
    return [*module.parameters(recurse=False), *below]


def _blocks(module: nn.Module) -> list[nn.Module]:
    if is_frozen(module):
        return []
    children = [child for child in module.children() if _adaptable(child)]
    if len(children) == 1:
        return _blocks(children[0])
    return children or ([module] if _adaptable(module) else [])


def _cut_before(block: nn.Module, module: nn.Module) -> tuple[list[nn.Module], list[nn.Module]]:
    """Layers that do in turn what `module` does: those before `block`, and all the others."""
    layers = _steps(module)
    if module is block or not layers:
        return [], [module]
    at = next(index for index, layer in enumerate(layers) if block in layer.modules())
    before, after = _cut_before(block, layers[at])
    return [*layers[:at], *before], [*after, *layers[at + 1 :]]


def _steps(module: nn.Module) -> list[nn.Module]:
    """Its children, if it is certain that calling it does nothing but call them in turn."""
    if has_hooks(module) or "forward" in vars(module):
        return []
    if type(module) is Encoder:
        steps = [step for step in (module.recentring, module.blocks) if step is not None]
        return steps if set(module.children()) == set(steps) else []
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        return list(module)
    return []
