"""A frozen model from the Hugging Face hub or a folder, with a nearest-centroid or ridge head.

Nothing is trained here, and the model has seen outside data, so it is ranked apart. Each image's
features are computed once, and kept in the user's cache folder for all cells and later runs.
"""

import hashlib
import json
import sqlite3
import warnings
from contextlib import closing
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import interpolate, pad

from kshotbench.errors import InputError
from kshotbench.files import cache_folder, digest
from kshotbench.methods.contract.base import Method, Settings, Task
from kshotbench.methods.contract.per_image import per_image
from kshotbench.methods.contract.registry import register
from kshotbench.methods.layers.ops import class_means, full_precision, one_hot, ridge, unit

FILES = ("config.json", "preprocessor_config.json", "*.safetensors", "*.safetensors.index.json")
SHARPNESS = 20
AT_ONCE = 4
"""Images in each call of the model. It never varies, so that rounding does not either."""


@register("pretrained", variants={"ridge": {"classifier": "ridge"}})
class Pretrained(Method):
    class Config(Settings):
        model: str = "facebook/dinov2-small"
        resolution: PositiveInt = 224
        """The side to which images are scaled for the model."""
        classifier: Literal["centroid", "ridge"] = "centroid"
        penalty: PositiveFloat = 0.3

    config: Config
    outside_data = True

    @classmethod
    def unavailable(cls) -> str:
        remedy = 'Install the extra: pip install ".[hub]" in the checkout.'
        return "" if find_spec("transformers") else f"It needs transformers. {remedy}"

    @classmethod
    def inputs(cls, config: Config) -> str:
        folder, checksum = locate(config.model), hashlib.sha256()
        for path in sorted(path for pattern in FILES for path in folder.glob(pattern)):
            checksum.update(path.read_bytes())
        return checksum.hexdigest()

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        folder = locate(config.model)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torchvision")  # It is imported, but not used.
            transformers = import_module("transformers")
            transformers.logging.disable_progress_bar()
            load = transformers.AutoModel.from_pretrained
            self.network = load(folder, use_safetensors=True, trust_remote_code=False).float()
        self.network.requires_grad_(False)
        usual = json.loads((folder / "preprocessor_config.json").read_bytes())
        self.moments = torch.tensor([usual["image_mean"], usual["image_std"]])[..., None, None]
        code = Path(__file__).read_text("utf-8")
        self.identity = digest(self.inputs(config), config.resolution, task.image_shape, code)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def adapt(self, images: Tensor, labels: Tensor) -> Tensor:
        """-> the head's weights [B,F,N]"""
        features, ways = self.embed(images), self.task.ways
        if self.config.classifier == "centroid":
            return unit(class_means(features, labels, ways)).mT
        return ridge(features, one_hot(labels, features, ways), self.config.penalty)

    def predict(self, state: Tensor, images: Tensor) -> Tensor:
        features = self.embed(images)
        with full_precision(features):
            return SHARPNESS * features @ state

    @per_image
    def embed(self, images: Tensor) -> Tensor:
        """[B,T,C,H,W] -> unit features [B,T,F]"""
        flat, device = images.flatten(0, 1), images.device.type
        salt = f"{self.identity} {device} {torch.is_autocast_enabled(device)}".encode()
        pixels = (flat * 255).round().byte().cpu().numpy()
        keys = [hashlib.sha256(salt + image.tobytes()).digest() for image in pixels]
        with closing(_database()) as database:
            query = "SELECT vector FROM features WHERE key = ?"
            known = {key: row[0] for key in keys for row in database.execute(query, [key])}
            new = list({key: index for index, key in enumerate(keys) if key not in known}.values())
            for part in (new[start : start + AT_ONCE] for start in range(0, len(new), AT_ONCE)):
                vectors = self._encode(flat[part]).cpu().numpy()
                rows = [(keys[i], v.tobytes()) for i, v in zip(part, vectors, strict=True)]
                with database:
                    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
                known.update(rows)
        features = np.stack([np.frombuffer(known[key], np.float32) for key in keys])
        return torch.from_numpy(features).to(images).view(*images.shape[:2], -1)

    def _encode(self, images: Tensor) -> Tensor:
        count, side = len(images), self.config.resolution
        images = pad(images, (0, 0, 0, 0, 0, 0, 0, AT_ONCE - count))
        images = interpolate(images, (side, side), mode="bicubic", antialias=True).clamp(0, 1)
        mean, spread = self.moments.to(images)
        output: Any = self.network(pixel_values=(images - mean) / spread)
        return unit(output.pooler_output.flatten(1)[:count])


@cache
def locate(model: str) -> Path:
    """The model's folder, downloaded if `model` names one on the hub."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        try:
            hub = import_module("huggingface_hub")
            import_module("huggingface_hub.utils").disable_progress_bars()
            folder = Path(hub.snapshot_download(model, allow_patterns=list(FILES)))
        except Exception as error:
            raise InputError(
                f"The model {model!r} is no folder, and the hub did not give it "
                f"({type(error).__name__}). Check the name, or give a folder with --set model=PATH."
            ) from None
    if missing := [pattern for pattern in FILES[:3] if not any(folder.glob(pattern))]:
        raise InputError(f"The model {model!r} has no {missing[0]}. Use an image model that has.")
    return folder


def _database() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(cache_folder() / "features.sqlite", timeout=600)
    database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB)")
    return database
