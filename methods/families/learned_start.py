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
        train_queries: PositiveInt = 8
        steps: Count = 4000
        updates: PositiveInt = 2
        inner_batch: Count = 0
        """Support images in one update, taken in turn. Zero means all."""
        second_order: bool = True
        frozen: Frozen = 0
        norm: Norm = "support"
        head: Literal["linear", "normalised"] = "normalised"
        head_start: Literal["zero", "learned"] = "zero"
        """Zero favours no label, so one update already makes the head a nearest-mean rule."""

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
