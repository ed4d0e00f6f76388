"""An encoder pretrained to tell all the training classes apart."""

from typing import Annotated, Any, Literal

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from kshotbench.methods.contract.base import Method, Task, Training
from kshotbench.methods.contract.search import Between
from kshotbench.methods.layers.encoders import Encoder, encode
from kshotbench.methods.layers.ops import class_means, cosine, unit

RAVI = {"encoder": "conv4", "last_relu": True, "pretraining": "linear", "lr": 3e-3, "batch": 128}
"""What both baselines of Ravi and Larochelle 2017 pretrain."""


class Backbone(Method):
    """Its checkpoint is chosen by the cosine to each class's mean on validation episodes."""

    class Config(Training):
        batch: PositiveInt = 256
        """Images in one training step."""
        pretraining: Literal["cosine", "linear"] = "cosine"
        """The classifier that is used in pretraining, and thrown away after it."""
        scale: Annotated[PositiveFloat, Between(5, 40, log=True)] = 20
        """What the cosine classifier of pretraining multiplies its cosines by."""
        lr: PositiveFloat = 1e-2
        """The optimiser's peak learning rate."""

        def ignored(self, task: Task) -> dict[str, str]:
            reasons = super().ignored(task)
            reasons["train_queries"] = "it is trained on single images, not on episodes"
            if self.pretraining == "linear":
                reasons["scale"] = "linear pretraining has no cosines to scale"
            return reasons

    config: Config
    graph_safe = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.encoder = Encoder(task, config)
        linear = config.pretraining == "linear"
        self.classifier = nn.Linear(self.encoder.size, task.train_classes, bias=linear)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.encoder.parameters())

    def classify(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        if self.config.pretraining == "linear":
            logits: Tensor = self.classifier(features)
            return logits
        return self.config.scale * unit(features) @ unit(self.classifier.weight).T

    def adapt(self, images: Tensor, labels: Tensor) -> Any:
        return class_means(unit(encode(self.encoder, images)), labels, self.task.ways)

    def predict(self, state: Any, images: Tensor) -> Tensor:
        return cosine(encode(self.encoder, images), state)
