"""Where a search looks. A setting joins in through its annotation: `weight: Annotated[float, Range(0.01, 1)] = 0.1`."""

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class Range:
    """Evenly in the logarithm or, if `low` is not positive, in the value."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError(f"{self} is empty: its low end must come first")

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    def at(self, place: float, recipe: Any) -> float:
        if self.low > 0:
            return self.low * (self.high / self.low) ** place
        return self.low + place * (self.high - self.low)


@dataclass(frozen=True)
class Around:
    """From the recipe's value divided by `factor` to that value times it. It suits every mode and optimiser."""

    factor: float

    def __post_init__(self) -> None:
        if not self.factor > 1:
            raise ValueError(f"{self} needs a factor over 1")

    def __str__(self) -> str:
        return f"÷{self.factor:g} to ×{self.factor:g}"

    def at(self, place: float, recipe: Any) -> float:
        return recipe * self.factor ** (2 * place - 1)


class Choice:
    def __init__(self, first: Any, *others: Any) -> None:
        self.values = first, *others

    def __str__(self) -> str:
        return " or ".join(map(str, self.values))

    def at(self, place: float, recipe: Any) -> Any:
        return self.values[int(place * len(self.values))]


def ranges_of(kind: type[BaseModel]) -> dict[str, Range | Around | Choice]:
    fields = kind.model_fields.items()
    return {key: item for key, field in fields for item in field.metadata if isinstance(item, Range | Around | Choice)}


def draw(kind: type[BaseModel], recipe: Mapping[str, Any], trial: int, fixed: Collection[str] = ()) -> dict[str, Any]:
    """A trial's settings. Each depends on its name and the trial alone, so a longer search begins as a shorter one."""
    drawn = {}
    for key, span in ranges_of(kind).items() if trial else ():
        if key not in fixed:
            value = span.at(random.Random(f"{key} {trial}").random(), recipe[key])
            if not isinstance(span, Choice):
                value = round(value) if kind.model_fields[key].annotation is int else float(f"{value:.3g}")
            drawn[key] = value
    return drawn
