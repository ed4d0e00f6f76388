"""What `tune` may try for a setting: `scale: Annotated[float, Between(5, 30)] = 10`."""

from dataclasses import dataclass

from pydantic import BaseModel

Choice = bool | int | float | str


@dataclass(frozen=True)
class Between:
    """Whole numbers if the setting is an int. With `log`, each decade is as likely as any other."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not (0 if self.log else float("-inf")) < self.low < self.high < float("inf"):
            raise ValueError("Between needs finite bounds with low < high, and 0 < low for log")


@dataclass(frozen=True, init=False)
class Among:
    choices: tuple[Choice, ...]

    def __init__(self, first: Choice, *rest: Choice) -> None:
        object.__setattr__(self, "choices", (first, *rest))


def space(config: type[BaseModel]) -> dict[str, Between | Among]:
    """A setting that is declared again with another default keeps its base class's range."""
    return {
        name: mark
        for base in reversed(config.__mro__)
        if issubclass(base, BaseModel) and base is not BaseModel
        for name, field in base.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Between | Among)
    }
