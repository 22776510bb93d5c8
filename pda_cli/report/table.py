"""A finished table: text and numbers that every output format draws in its own way."""

from dataclasses import dataclass, field

TIED, CHOSEN_ON, DEVELOPED_ON = "†", "*", "‡"


@dataclass(frozen=True)
class Cell:
    mean: float | None = None
    spread: float | None = None  # the sample standard deviation
    scored: int = 0
    tried: int = 0
    best: bool = False
    tied: bool = False  # a paired test cannot tell it from the best
    text: str = ""  # in place of a mean
    counted: bool = True  # a failed run shows even without this
    form: str = ".1f"

    @property
    def whole(self) -> bool:
        return self.mean is not None and self.scored == self.tried

    def __str__(self) -> str:
        failed = self.scored < self.tried
        count = f"{self.scored}/{self.tried}" if failed else str(self.scored) if self.scored and self.counted else ""
        if self.mean is None:
            return self.text or count
        spread = "" if self.spread is None else f" ± {self.spread:.1f}"
        return f"{self.mean:{self.form}}{TIED * self.tied}{spread}" + (f" ({count})" if count else "")


@dataclass(frozen=True)
class Row:
    label: str
    method: str
    cells: list[Cell]
    published: bool = False


@dataclass(frozen=True)
class Table:
    subject: str
    benchmark: str
    network: str
    columns: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    caveat: str = ""  # a caption of the user's replaces the subject, and never this
    hints: list[str] = field(default_factory=list)  # about commands, so not for a paper
    words: bool = False  # its cells hold words, not numbers
    label: str = ""  # for LaTeX's \ref

    @property
    def title(self) -> str:
        return f"{self.subject.rstrip('.')}, {self.caveat}" if self.caveat else self.subject
