"""A whole training update, from rendering its images to the optimiser, as one CUDA graph."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from kshotbench.bench.cell.protocols import Episodes, Feed
from kshotbench.bench.cell.training import Trainer
from kshotbench.methods.contract.base import Method

EAGER_STEPS = 3
"""These come first, and make all that is made only once, such as the optimiser's state."""
Update = Callable[[], Tensor]


class GraphTrainer(Trainer):
    """The step's episodes and learning rates are copied into tensors that each replay reads."""

    def __init__(self, model: Method, feed: Feed, seed: int) -> None:
        super().__init__(model, feed, seed)
        self.held: Episodes = tree_map_only(Tensor, torch.clone, self.episodes(0))
        self.taken = 0
        self.replay: Update | None = None
        for group in self.optimizer.param_groups:
            group["lr"] = torch.zeros((), device=self.root.device)

    def step(self, index: int) -> Tensor:
        for held, drawn in zip(tensors(self.held), tensors(self.episodes(index)), strict=True):
            held.copy_(drawn)
        for group, rate in zip(self.optimizer.param_groups, self.rates_at(index), strict=True):
            group["lr"].fill_(rate)
        self.taken += 1
        if self.taken <= EAGER_STEPS:
            return rehearse(self._update, strict=self.taken == EAGER_STEPS)
        if not self.replay:
            for group in self.optimizer.param_groups:
                if "capturable" in group:
                    group["capturable"] = self.root.is_cuda
            self.replay = record(self._update)
        return self.replay()

    def _update(self) -> Tensor:
        return self.update(self.held)


def tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def rehearse(update: Update, strict: bool) -> Tensor:
    """Run on a side stream, as a capture will. If `strict`, waiting for the device is an error."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    _refuse_waits(strict)
    try:
        with torch.cuda.stream(side):
            return update()
    finally:
        _refuse_waits(False)
        torch.cuda.synchronize()


def _refuse_waits(refuse: bool) -> None:
    with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype.
        torch.cuda.set_sync_debug_mode("error" if refuse else "default")


def record(update: Update) -> Update:
    """Nothing runs until the result is called."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = update()

    def replay() -> Tensor:
        graph.replay()
        return loss.clone()

    return replay
