"""Showing tables on a terminal of any width."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from pda_cli.cli.output import console, print_table

if TYPE_CHECKING:
    from pda_cli.report.table import Table

GAP = 2  # between columns


def plain_text(tables: "Sequence[Table]") -> str:
    screen = Console(markup=False, highlight=False, emoji=False, width=10_000, color_system=None)
    with screen.capture() as capture:
        print_tables(tables, screen)
    return capture.get()


def print_tables(tables: "Sequence[Table]", screen: Console | None = None) -> None:
    screen = screen or console()
    for table in tables:
        screen.print(Text(table.title, "bold"))
        if table.words:
            rows = ([row.label, *map(str, row.cells)] for row in table.rows)
            print_table(["Method", *table.columns], rows, screen=screen)
            screen.print()
        else:
            _print_numbers(table, screen)
        if notes := table.notes + table.hints:
            screen.print("\n".join(notes) + "\n", style="dim")


def _print_numbers(table: "Table", screen: Console) -> None:
    """A table too wide for the terminal continues below, rather than having its numbers cut."""
    longest = max(len("Method"), *(cell_len(row.label) for row in table.rows))
    names = table.columns
    if longest + sum(_widths(table, names)) > screen.width:
        folded = [name.replace(" → ", "\n→ ").replace(" (", "\n(") for name in names]
        names = folded if sum(_widths(table, folded)) < sum(_widths(table, names)) else names
    widths = _widths(table, names)
    room = min(longest, max(screen.width * 2 // 5, screen.width - sum(widths)))
    for number, part in enumerate(_parts(widths, screen.width - room)):
        rows = []
        for row in table.rows:
            # A row with nothing in any part still shows once.
            if any(str(row.cells[i]) for i in part) or not (number or any(map(str, row.cells))):
                label = Text("\n").join(Text(row.label, "italic" if row.published else "").wrap(screen, room))
                rows.append([label, *(Text(str(row.cells[i]), "bold" if row.cells[i].best else "") for i in part)])
        if rows:
            print_table(["Method", *(names[i] for i in part)], rows, numbers_from=1, screen=screen)
            screen.print()


def _widths(table: "Table", names: Sequence[str]) -> list[int]:
    return [
        GAP + max(map(cell_len, [*name.split("\n"), *(str(row.cells[index]) for row in table.rows)]))
        for index, name in enumerate(names)
    ]


def _parts(widths: Sequence[int], room: int) -> Iterator[list[int]]:
    part: list[int] = []
    for index, width in enumerate(widths):
        if part and sum(widths[i] for i in part) + width > room:
            yield part
            part = []
        part.append(index)
    yield part
