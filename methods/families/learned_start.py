"""What MAML and the LSTM optimizer share: learned weights, from which each episode descends."""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from kshotbench.methods.contract.base import Count, Method, Task, Training
from kshotbench.methods.families.inner_loop import Adapted, Frozen, Learner, Norm, Update, Weights
from kshotbench.methods.layers.encoders import Encoder


class LearnedStart(Method):
    class Config(Training):
        batch: PositiveInt = 4
        """Episodes in one training step."""
        train_queries: PositiveInt = 8
        """Queries of each class in a training episode."""
        steps: Count = 4000
        """Training steps."""
        updates: PositiveInt = 2
        """Gradient steps on each support set."""
        inner_batch: Count = 0
        """Support images in one update, taken in turn, where zero means all of them."""
        second_order: bool = True
        """Whether training differentiates through the inner loop's gradients."""
        frozen: Frozen = 0
        """How many of the encoder's first blocks the inner loop leaves alone."""
        norm: Norm = "support"
        """Whose statistics batch norm uses in the adapted blocks; `query` is transductive."""
        head: Literal["linear", "normalised"] = "normalised"
        """Whether the linear head sees the features as they are or scaled to one length."""
        head_start: Literal["zero", "learned"] = "zero"
        """Whether the head starts every episode at zero or at learned weights."""

        def ignored(self, task: Task) -> dict[str, str]:
            reasons = super().ignored(task)
            if self.encoder == "pixels":
                reasons["frozen"] = reasons["norm"] = "the pixels encoder has no blocks"
            elif self.frozen == 4:
                reasons["norm"] = "every block is frozen, so the inner loop has no batch norm"
            return reasons

    config: Config

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.transductive = config.norm == "query"
        self.encoder = Encoder(task, config)
        self.learner = Learner(self.encoder, config.frozen, config.head, config.norm)
        self.head = nn.Linear(self.encoder.size, task.ways)
        if config.head_start == "zero":
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter).requires_grad_(False)

    def rule(self) -> Update:
        """The update rule for one batch of episodes."""
        raise NotImplementedError

    def start(self, episodes: int) -> Weights:
        weight, bias = (p.expand(episodes, *p.shape) for p in self.head.parameters())
        return self.learner.start(weight, bias)

    def adapt(self, images: Tensor, labels: Tensor) -> Adapted:
        config, maps = self.config, self.learner.shared(images)
        inner = (self.rule(), config.updates, config.second_order, config.inner_batch)
        return self.learner.fit(maps, labels, self.start(len(images)), *inner)

    def predict(self, state: Adapted, images: Tensor) -> Tensor:
        return self.learner.predict(state, images)
