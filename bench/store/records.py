"""Records: one JSON file for each cell, named by a hash of all that decides its result."""

import json
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from kshotbench.bench.spec.measures import MEASURES, MeasureName
from kshotbench.bench.spec.tasks import Shape
from kshotbench.datasets.bank import Framing
from kshotbench.errors import InputError
from kshotbench.files import digest, write_text

log = logging.getLogger("kshotbench")

FORMAT = 2
"""Format 2 only adds fields to format 1, so the records of both are read in the same way."""
FILE_NAME = re.compile(r"[^.].*\.[0-9a-f]{16}\b.*\.json")


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


def _unless_set() -> Any:
    """A field of a cell that format 1 lacked. While it is None, it is no part of the cell's key."""
    return Field(None, exclude_if=lambda value: value is None)


class Dataset(Stored):
    name: str
    digest: str
    synthetic: bool


class Test(Stored):
    episodes: int
    queries: int
    """Of each class."""
    seed: int
    traces: bool
    by_class: bool | None = _unless_set()


class Validation(Stored):
    times: int
    episodes: int
    test_curve: bool


class Compute(Stored):
    device: str
    precision: str
    threads: int
    compile: str = "off"
    graphs: bool = False
    """These two are what was asked for. `Acceleration` is what was done."""
    pretrain_threads: int | None = _unless_set()
    """Of the shared encoder's pretraining, if they are not `threads`."""


class Cell(Stored):
    """Everything that decides a result. Paths, host and time do not."""

    dataset: Dataset
    protocol: str
    task: Shape
    method: str
    settings: dict[str, JsonValue]
    seed: int
    test: Test
    validation: Validation
    compute: Compute
    code: str
    trials: int = 0
    """That went into tuning its settings."""
    test_dataset: str | None = _unless_set()
    """The dataset of the test classes, if it is another one. `dataset` is then named "A to B"."""
    train_task: Shape | None = _unless_set()
    """The task that the model was trained on, if the suite fixed it."""
    model: str | None = _unless_set()
    """The digest of the stored weights that were scored, or of the answers that were submitted."""
    images: str | None = _unless_set()
    """The digest of the images, if they were prepared anew for a pretrained model."""

    @property
    def pool(self) -> str:
        """Equal for cells that differ in nothing but the seed."""
        return digest(self.model_dump(exclude={"seed"}))

    @property
    def key(self) -> str:
        return digest(self.model_dump())

    @property
    def stem(self) -> str:
        readable = re.sub(r"[^\w.-]", "-", f"{self.method[:60]}.{self.task}.{self.seed}")
        return f"{readable}.{self.key}"


class Point(Stored):
    """One validation. Scores are by the task's measure, and seconds leave validation out."""

    step: int
    seconds: float
    loss: float
    validation: float
    test: float | None = None
    instances: list[float | None] = []
    logged: dict[str, float] = {}
    """The means of the numbers that the method logged since the validation before."""
    early: bool = False
    """Whether it is one of the extra validations at the start, which choose no checkpoint."""


class History(Stored):
    curve: list[Point] = []
    best_step: int = 0
    seconds: float = 0
    """With the time to compute a frozen encoder's features of the training inputs."""
    episodes: int = 0
    """Episodes trained on, or images if `pretrained`."""
    pretrained: bool = False
    chips: list[str] = Field([], exclude_if=lambda chips: not chips)
    """The processors or GPUs that the seconds were spent on. Resuming can add another."""


class Scores(Stored):
    correct: list[int]
    """For each test episode, out of `asked`. Empty unless the measure is plain accuracy."""
    asked: int
    measure: MeasureName = Field("accuracy", exclude_if=lambda name: name == "accuracy")
    values: list[float] = Field([], exclude_if=lambda values: not values)
    """With any other measure, the score of each test episode."""
    correct_by_instance: list[list[int]] = []
    """Online only: for each episode, the counts at a class's first to tenth appearance."""
    asked_by_instance: list[list[int]] = []
    fingerprint: str
    """Of the episodes themselves."""

    @property
    def accuracy(self) -> float:
        return 100 * sum(self.correct) / (len(self.correct) * self.asked)

    @property
    def mean(self) -> float:
        """Over the episodes, by whichever measure the task has."""
        return fmean(self.values) if self.values else self.accuracy

    @property
    def sign(self) -> int:
        """1 if a higher mean is better, and -1 if a lower one is."""
        return MEASURES[self.measure].sign


class ImageSampling(Stored):
    """How much the accuracy depends on which images a user's test classes happen to have."""

    images: int
    """In the test classes, with each set of near copies counted once."""
    variance: float
    """Of the accuracy in percent, over other samples of as many images."""


class Confusions(Stored):
    classes: list[str]
    counts: list[tuple[int, int, int]]
    """The index of a query's class, that of the answer's, and how often that pair occurred. The
    answer's is -1 if it was the label of no class in the episode."""


class Control(Stored):
    """Class means, or ridge regression, on the trained model's own encoder and test episodes."""

    scores: Scores
    measured_layers: int = 0
    """Batch norm layers whose statistics were measured for it, as the model keeps none."""


class Acceleration(Stored):
    """How the training ran."""

    compiled: bool = False
    captured: bool = False
    notes: list[str] = []
    """Why what was wanted could not be done."""


class Speed(Stored):
    hardware: str
    train_episodes_per_s: float | None
    eval_episodes_per_s: float
    train_inputs_per_s: float | None = None
    """Format 1 has neither this nor the next two."""
    uncached_train_inputs_per_s: float | None = None
    uncached_eval_episodes_per_s: float | None = None
    """If the rates above are of a learner on cached features, these add the encoder's time."""


class Trace(Stored):
    """A matrix of values from inside a method, in the first test episode."""

    title: str
    x: str
    y: str
    columns: list[list[float]]
    row_names: list[str] = []


class FittedCurves(Stored):
    """One test function of one input, and the predictions after so many of its first points."""

    inputs: list[float]
    targets: list[float]
    predictions: dict[int, list[float]]


class Origin(Stored):
    """All that it takes to build a trained model again, and to prepare images for it."""

    method: str
    settings: dict[str, JsonValue]
    """Those chosen after training included."""
    protocol: str
    task: Shape
    """These two are those of the training."""
    train_classes: int
    image_shape: tuple[int, ...]
    """Channels, height and width, or the length of a vector."""
    inverted: bool
    filtered: bool
    value_range: tuple[float, float] | None = None
    """For images of more than 8 bits: the source values that became black and white."""
    framing: Framing = "stretch"
    columns: tuple[str, ...] = ()
    """For vectors that came from a table, the titles of their numbers."""
    dataset: Dataset | None = None
    seed: int = 0
    """Of the training. Format 1 has neither."""
    target_scale: tuple[float, float] | None = _unless_set()
    """In regression, the mean and the standard deviation by which targets are standardised."""


class Record(Stored):
    format: int = FORMAT
    cell: Cell
    changed: list[str]
    """The settings that differ from the method's defaults."""
    tuned: list[str] = []
    """Those of them that tuning may have chosen."""
    inputs: list[tuple[str, str]] = []
    """The options of `run` that give it its data and its plugin. Files have only their names."""
    origin: Origin
    transductive: bool
    outside_data: bool
    encoder: str | None = None
    """The encoder that the model really held. Records of format 1 do not say."""
    submitted: bool = False
    """Whether another program gave the answers. Nothing about that program was audited."""
    audit: list[str] = []
    """What the independence checks found wrong with the trained model."""
    parameters: int
    weights: str | None
    pretraining: History | None = None
    """Of the shared encoder that the training started from."""
    history: History
    scores: Scores
    users_data: bool = False
    """Whether the test classes are a user's own, and no built-in dataset's."""
    image_sampling: ImageSampling | None = None
    confusions: Confusions | None = None
    control: Control | None = None
    traces: list[Trace] = []
    fitted_curves: FittedCurves | None = _unless_set()
    acceleration: Acceleration = Acceleration()
    loaded: dict[str, str] = {}
    """The digests of the user's files that the method loaded, beyond those in `cell.code`."""
    speed: Speed | None = None
    provenance: dict[str, str]


def path_of(cell: Cell, out: Path) -> Path:
    return out / "records" / f"{cell.stem}.json"


class Damaged(InputError):
    pass


def save(record: Record, out: Path) -> Record:
    """Store a record, and return the one that stands. Other scores are never overwritten."""
    path = target = path_of(record.cell, out)
    standing = record
    with FileLock(out / ".lock"):
        with suppress(FileNotFoundError, Damaged):
            old = load(path)
            if old.scores != record.scores:
                standing, target = (
                    old,
                    path.with_suffix(
                        f".{digest(record.scores.correct or record.scores.values)[:6]}.json"
                    ),
                )
                _conflict(path, target)
            elif not record.speed:
                return old
        write_text(target, record.model_dump_json() + "\n")
    return standing


def set_aside(path: Path, out: Path) -> None:
    """Move a record or weights to `replaced/`, under a name that no report reads."""
    (out / "replaced").mkdir(exist_ok=True)
    path.replace(out / "replaced" / f"{path.name}.old")


def _conflict(first: Path, second: Path) -> None:
    log.warning("%s and %s give one cell different scores. Using the first.", first, second)


def load(path: Path) -> Record:
    try:
        values = json.loads(path.read_bytes())
        if values["format"] > FORMAT:
            raise InputError(f"{path} is in a newer format. Upgrade kshotbench to read it.")
        return Record.model_validate(values)
    except (ValueError, ValidationError, KeyError, TypeError):
        raise Damaged(f"{path} is damaged. Delete it, and run its cell again.") from None


def load_all(folders: Iterable[Path]) -> list[Record]:
    return [record for _, record in locate(folders)]


def locate(folders: Iterable[Path]) -> list[tuple[Path, Record]]:
    """Every cell's record under the folders, once. What cannot be used is named and left out."""
    found: dict[str, tuple[Path, Record]] = {}
    files_of_code: dict[str, dict[str, str]] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}. Run `kshotbench run` to make results.")
        paths = (path for path in folder.rglob("*.json") if FILE_NAME.fullmatch(path.name))
        for path in sorted(paths, key=lambda path: (len(path.name), path)):
            try:
                record = load(path)
            except InputError as error:
                log.warning("%s", error)
                continue
            record = _by_files_loaded(record, files_of_code)
            first, kept = found.setdefault(record.cell.key, (path, record))
            if kept.scores != record.scores:
                _conflict(first, path)
    return list(found.values())


def _by_files_loaded(record: Record, files_of_code: dict[str, dict[str, str]]) -> Record:
    """Two folders may hold one code with different helpers or data. Those must not be pooled."""
    known = files_of_code.setdefault(record.cell.code, {})
    differing = {k: v for k, v in record.loaded.items() if known.get(k, v) != v}
    if not differing:
        known.update(record.loaded)
        return record
    cell = record.cell.model_copy(update={"code": digest(record.cell.code, differing)})
    return _by_files_loaded(record.model_copy(update={"cell": cell}), files_of_code)
