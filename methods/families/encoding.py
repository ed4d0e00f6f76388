"""What every built-in trained method shares: an encoder, which a subclass may replace."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from kshotbench.methods.contract.base import Method, Task, Training
from kshotbench.methods.contract.per_image import per_image
from kshotbench.methods.layers.encoders import (
    Encoder,
    has_weights,
    is_frozen,
    output_size,
    over_leading_axes,
)


class EncoderMethod(Method):
    """A subclass may assign any module that maps [B,...] to [B,F] to `self.encoder`.

    If that changes the number of features, the layers that take them are built again.
    """

    encoder: nn.Module
    feature_size = 0

    def __init__(self, task: Task, config: Training) -> None:
        super().__init__(task, config)
        self.encoder = Encoder(task, config)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "encoder":
            self.encoder_changed()

    def encoder_changed(self) -> None:
        encoder, shape = self.encoder, self.task.image_shape
        size = encoder.size if type(encoder) is Encoder else output_size(encoder, shape)
        if size != self.feature_size:
            self.feature_size = size
            self.build_layers()

    def build_layers(self) -> None:
        """Build the layers whose shapes depend on `self.feature_size`."""

    def encode(self, inputs: Tensor) -> Tensor:
        """inputs [...,*task.image_shape] -> features [...,F]"""
        if isinstance(self.encoder, Encoder):
            features: Tensor = self.encoder(inputs)
            return features
        return over_leading_axes(self.encoder, inputs, self.task.image_shape)

    def embed(self, images: Tensor) -> Tensor:
        """`encode` for the images [B,T,...] of episodes. Scoring computes it once for each image.

        A frozen encoder sees to that itself, and pixels would be no quicker to look up.
        """
        if is_frozen(self.encoder) or not has_weights(self.encoder):
            return self.encode(images)
        return self._encode_once(images)

    @per_image
    def _encode_once(self, images: Tensor) -> Tensor:
        return self.encode(images)

    def groups_with_scaled_lr(
        self, scaled: Iterable[nn.Parameter], factor: float
    ) -> list[dict[str, Any]]:
        """Optimiser groups in which the `scaled` parameters learn at `factor` times `lr`."""
        slow = dict.fromkeys(scaled)
        rest = [parameter for parameter in self.parameters() if parameter not in slow]
        return [{"params": rest}, {"params": list(slow), "lr": self.config.lr * factor}]
