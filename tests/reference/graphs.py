"""A CUDA graph's rules on a CPU: operations are replayed on the same memory, and Python is not."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        name = function.overloadpacket.__name__
        by_numbers = name == "index" and all(
            x is None or x.dtype != torch.bool for x in arguments[1]
        )
        if (WAITS & set(function.tags) and not by_numbers) or name == "_linalg_check_errors":
            raise RuntimeError(f"{name} waits for the device")
        if name == "lift_fresh" and arguments[0].dim():
            raise RuntimeError("a tensor is copied from the host")
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, named or {}))
        result = function(*arguments, **named or {})
        views = function.is_view or torch.Tag.inplace_view in function.tags
        if function.namespace == "aten" and not views and name != "_unsafe_view":
            self.calls.append((function, *given, tree_map_only(torch.Tensor, torch.detach, result)))
        return result

    @torch.no_grad()
    def replay(self):
        for function, arguments, named, old in self.calls:
            with torch.set_grad_enabled(function is torch.ops.aten.mkldnn_rnn_layer.default):
                new = function(*arguments, **named)
            for kept, value in zip(tree_leaves(old), tree_leaves(new), strict=True):
                if isinstance(kept, torch.Tensor):
                    kept.copy_(value)


def rehearse(update, strict):
    return update()


def record(update):
    """Recording runs the update here, so that stands for the first replay."""
    with Tape() as tape:
        loss = update()
    replays = iter([lambda: None])

    def replay():
        next(replays, tape.replay)()
        return loss.clone()

    return replay
