"""What a suite may ask of a dataset. Each field is a key of the suite, and works with `--set`."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _digits(value: object) -> object:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    image_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    channels: Annotated[Literal[1, 3], BeforeValidator(_digits)] | None = None
    quarter_turns: bool | None = None
    mirror: bool = False
    keep_duplicates: bool = False
