"""A suite: what to run, and the flags that override it. Reports read its defaults, so no torch."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from kshotbench.bench.spec.tasks import Shape
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError, unknown

Names = Annotated[list[str], Field(min_length=1)]
Episodes = Annotated[int, Field(ge=2, le=1_000_000)]
WHOLE_RUN = {"part", "format", "timeout", "timed", "tensorboard", "threads"}
"""The keys that all the parts of a suite share."""
DATA_KEYS = ("dataset", "test_dataset", "protocol")


class Grid(BaseModel):
    """A further grid of cells. Methods and tasks that it leaves out are the suite's."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    methods: Names | None = None
    tasks: Names | None = None
    settings: dict[str, Any] = {}
    """Settings of the methods. A list is swept. A table is for the method or task that it names."""


class Suite(Grid, Options):
    methods: Names
    tasks: Names
    format: Literal[1, 2] = 2
    """A file that does not say is of format 1, in which bare names meant the end-to-end recipes."""
    dataset: str | Names | None = None
    """If none is named: Omniglot, or `glyphs` where Omniglot cannot be had."""
    test_dataset: str | Names | None = None
    train_task: str | None = None
    """If given, each method is trained once, on this task, and tested on all of `tasks`."""
    protocol: Literal["episodic", "sequential", "online"] = "episodic"
    seeds: Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(min_length=1)] = [0]
    steps: NonNegativeInt | None = None
    episodes: Episodes = 1000
    queries: PositiveInt = 15
    eval_seed: NonNegativeInt = 0
    validations: PositiveInt = 5
    validation_episodes: Episodes = 200
    test_curve: bool = False
    traces: bool = False
    by_class: bool = False
    """Whether records also count the answers by class, and which classes were confused."""
    all_classes: bool | None = None
    """Whether to test on every class. By default so on a small dataset, if no method trains."""
    timed: bool = True
    """Whether each method's throughput is measured at the end, one cell at a time."""
    tensorboard: bool = False
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    threads: PositiveInt = 1
    pretrain_threads: PositiveInt | None = None
    compile: Literal["auto", "on", "off"] = "auto"
    graphs: bool = True
    timeout: PositiveFloat | None = None
    checkpoint_seconds: NonNegativeFloat = 30
    trials: dict[str, NonNegativeInt] = {}
    """How many trials each method had, as `tune` writes it."""
    also: list[Grid] = []
    """Further grids, whose settings lie on top of the suite's."""

    part: list[dict[str, Any]] = []
    """Further suites, which are run and reported with this one. Each gives the keys that differ."""

    def parts(self) -> list["Suite"]:
        """This suite without its parts, and then each of them as a whole suite."""
        shared = self.model_dump(exclude={"also", "part"}, exclude_defaults=True)
        found = [self.model_copy(update={"part": []})]
        for number, own in enumerate(self.part, 1):
            if unfit := own.keys() & WHOLE_RUN:
                raise InputError(f"A part cannot have its own {min(unfit)}. Move it to the top.")
            settings = _merged(self.settings, own.get("settings", {}))
            found.append(validate(Suite, shared | own | {"settings": settings}, f"Part {number}"))
        return found

    def options(self) -> Options:
        return Options(**self.model_dump(include=set(Options.model_fields)))

    def grids(self) -> list[tuple[list[str], list[str], dict[str, Any]]]:
        """The methods, tasks and own settings of the main grid and of each further one."""
        grids = (Grid(), *self.also)
        return [(g.methods or self.methods, g.tasks or self.tasks, g.settings) for g in grids]


def _merged(lower: object, upper: object) -> object:
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: _merged(lower.get(key), value) for key, value in upper.items()}


def has_parts_on(suite: Suite, datasets: Sequence[object], flags: Mapping[str, Any]) -> bool:
    """Whether these datasets choose among the suite's parts, and do not replace its dataset."""
    if not (suite.part and datasets) or any(flags.get(key) for key in DATA_KEYS):
        return False
    known = {name for part in suite.parts() for name in listed(part.dataset)}
    return all(isinstance(name, str) and name in known for name in datasets)


def chosen_parts(
    suite: Suite, flags: Mapping[str, Any], datasets: Sequence[object] = ()
) -> list[tuple[Suite, dict[str, Any]]]:
    """The parts that the flags leave, each with the flags as they apply to it.

    Flags that name other data choose the main part alone. Datasets and tasks keep the parts that
    list them. Methods run in every part, but a part that lists its own methods keeps only those.
    """
    parts = list(zip(suite.parts(), [{}, *suite.part], strict=True))
    if not suite.part or any(flags.get(key) for key in DATA_KEYS):
        return [(parts[0][0], dict(flags))]
    if datasets:
        parts = [
            (part.model_copy(update={"dataset": kept}), written)
            for part, written in parts
            if (kept := [name for name in listed(part.dataset) if name in datasets])
        ]
    main, chosen = parts[0][0], []
    for part, written in parts:
        own = dict(flags)
        if tasks := flags.get("tasks"):
            has = set(map(Shape.parse, part.tasks))
            own["tasks"] = [task for task in tasks if Shape.parse(task) in has]
        if flags.get("methods") and "methods" in written:
            own["methods"] = [name for name in flags["methods"] if name in part.methods]
        if own.get("tasks") != [] and own.get("methods") != []:
            chosen.append((part, own))
    met = {task for _, own in chosen for task in own.get("tasks", ())}
    if unlisted := [task for task in flags.get("tasks") or () if task not in met]:
        chosen.append((main, {**flags, "tasks": unlisted}))
    return chosen or [(main, dict(flags))]


def listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))


def override(suite: Suite, flags: Mapping[str, object]) -> Suite:
    """Flags that name methods or tasks choose the cells, so they drop the further grids."""
    given = {key: value for key, value in flags.items() if value is not None}
    if given.keys() & {"methods", "tasks"}:
        given["also"] = []
    return validate(Suite, suite.model_dump() | given, "Options")


def validate[Model: BaseModel](
    model: type[Model], values: Mapping[str, object], where: str
) -> Model:
    """Build a pydantic model, or say in one line what is wrong with `values`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        known = (Grid if len(problem["loc"]) > 1 else model).model_fields
        raise InputError(f"{where}: {unknown('key', str(problem['loc'][-1]), known)}")
    if problem["type"] == "missing":
        raise InputError(f"{where}: the key {key!r} is missing. Add it.")
    subject = f"{key} = {reprlib.repr(problem['input'])}: " if key else ""
    raise InputError(f"{where}: {subject}{problem['msg'].removeprefix('Value error, ')}.")
