"""A training's curve for TensorBoard, written as it grows."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from kshotbench.bench.store.records import Cell, History, Point


class LiveCurves:
    """It does nothing unless it is `wanted`."""

    def __init__(self, cell: Cell, key: str, out: Path, wanted: bool) -> None:
        name = re.sub(r"[^\w.-]", "-", f"{cell.method[:60]}.{cell.task}.{cell.seed}")
        self.folder, self.wanted = out / "tensorboard" / f"{name}.{key}", wanted
        self.writer: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.writer:
            self.writer.close()

    def add(self, point: Point) -> None:
        if not self.wanted:
            return
        if not self.writer:
            # A resumed training may repeat a step, and what was written for it is then dropped.
            board = import_module("torch.utils.tensorboard")
            self.writer = board.SummaryWriter(self.folder, purge_step=point.step)
        values = point.model_dump(include={"loss", "validation", "test"}, exclude_none=True)
        values |= {f"logged/{name}": value for name, value in point.logged.items()}
        for name, value in values.items():
            self.writer.add_scalar(name, value, point.step)
        self.writer.flush()

    def complete(self, history: History) -> None:
        """Write the curve of a training that was finished before TensorBoard was asked for."""
        if not self.folder.exists():
            for point in history.curve:
                self.add(point)
