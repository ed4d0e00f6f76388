"""The names of tasks: 5w1s, and for the online protocol 5w50t or 15w100t:strings."""

import re
from typing import Self

from pydantic import BaseModel, ConfigDict

from kshotbench.errors import InputError

NAME = re.compile(r"(\d{1,9})w(?:(\d{1,9})s|(\d{1,9})t(:strings)?)", re.IGNORECASE)


class Shape(BaseModel):
    model_config = ConfigDict(frozen=True)

    ways: int
    shots: int = 0
    length: int = 0
    strings: bool = False

    @classmethod
    def parse(cls, name: str) -> Self:
        match = NAME.fullmatch(name.strip())
        if not match:
            raise InputError(f"{name!r} is not a task. Write 5-way 1-shot as 5w1s.")
        ways, shots, length = (int(number or 0) for number in match.groups()[:3])
        if ways < 2 or not (shots or length):
            raise InputError(f"The task {name} is empty. Give it at least 2 ways and 1 shot.")
        return cls(ways=ways, shots=shots, length=length, strings=bool(match[4]))

    def online(self) -> "Shape":
        """Online episodes have no shots. Unless a length is given, it is ten steps a class."""
        return self if self.length else Shape(ways=self.ways, length=10 * self.ways)

    def __str__(self) -> str:
        if self.length:
            return f"{self.ways}w{self.length}t" + ":strings" * self.strings
        return f"{self.ways}w{self.shots}s"
