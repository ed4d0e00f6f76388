"""What the metric methods share: no weight depends on the number of classes."""

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from kshotbench.methods.contract.base import Count, Method, Task, Training
from kshotbench.methods.layers.encoders import Encoder, encode
from kshotbench.methods.layers.ops import widen


class Metric(Method):
    class Config(Training):
        train_ways: Count = 60
        """Classes in a training episode, if the data allows, where zero means the task's."""
        batch: PositiveInt = 1
        """Episodes in one training step."""
        steps: Count = 10_000
        """Training steps."""
        lr: PositiveFloat = 5e-3
        """The optimiser's peak learning rate."""

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.encoder = Encoder(task, config)

    def embed(self, images: Tensor) -> Tensor:
        return widen(encode(self.encoder, images))

    def ways(self, labels: Tensor) -> int:
        return labels.shape[1] // self.task.shots if self.training else self.task.ways
