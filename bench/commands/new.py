"""`new`: a small method to start from."""

import re
from pathlib import Path

from kshotbench.errors import InputError
from kshotbench.methods.contract.discovery import entries

TEMPLATE = '''\
"""{name}: a query takes the label of the class whose mean feature is nearest by cosine."""

from torch import Tensor
from torch.nn.functional import normalize, one_hot

from kshotbench import Encoder, Method, Task, register


@register("{name}")
class {title}(Method):
    class Config(Method.Config):
        """Your own settings, beside encoder, steps, batch and lr. Try --set scale=5,10,20."""

        scale: float = 10.0

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.encoder = Encoder(task, config)  # [...,C,H,W] -> [...,F]

    def adapt(self, images: Tensor, labels: Tensor) -> Tensor:
        """images [B,S,C,H,W], labels [B,S] -> any state. B episodes come at once."""
        features = self.encoder(images)  # [B,S,F]
        members = one_hot(labels, self.task.ways).to(features.dtype)  # [B,S,N]
        return normalize(members.mT @ features, dim=-1)  # [B,N,F]

    def predict(self, state: Tensor, images: Tensor) -> Tensor:
        """images [B,Q,C,H,W] -> logits [B,Q,N]. No query may depend on another."""
        features = normalize(self.encoder(images), dim=-1)  # [B,Q,F]
        return self.config.scale * features @ state.mT
'''


def write_method(name: str, folder: Path) -> Path:
    name = name.removesuffix(".py")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,59}", name):
        raise InputError(
            f"{name!r} cannot name a method. Use a letter, then letters, digits, - or _."
        )
    if name in entries():
        raise InputError(f"The method {name!r} exists already. Choose another name.")
    title = "".join(word.capitalize() for word in re.split(r"[-_]", name)) + "Learner"
    path = folder / f"{name}.py"
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(TEMPLATE.format(name=name, title=title))
    except FileExistsError:
        raise InputError(f"{path} exists already. Choose another name, or move it.") from None
    return path
