from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from pda_cli.cli import options as o
from pda_cli.cli.output import console, print_table
from pda_cli.console import say
from pda_cli.errors import PdaError, UsageError
from pda_cli.files import replacing, write_text
from pda_cli.runs.selection import RULES

if TYPE_CHECKING:
    from pda_cli.report.tables import Table
    from pda_cli.runs.folder import Run

Format = StrEnum("Format", ["table", "csv", "markdown", "latex", "html"])
SUFFIXES = {".csv": "csv", ".md": "markdown", ".tex": "latex", ".html": "html", ".htm": "html"}


def report(
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Default: what --out's suffix says, or table."),
    ] = None,
    select: Annotated[
        str | None,
        typer.Option(
            metavar="RULE", help=f"{', '.join(RULES)}. Default: last. Adds each rule's loss against the oracle."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write to this file instead of to stdout.")] = None,
    figures: Annotated[
        Path | None, typer.Option(file_okay=False, help="Also write each figure here, as PDF and PNG.")
    ] = None,
    benchmark: Annotated[str | None, typer.Option(help="Only these benchmarks, between commas.")] = None,
    backbone: Annotated[str | None, typer.Option(help="Only these backbones.")] = None,
    methods: Annotated[str | None, typer.Option("--methods", "--method", help="Only these methods.")] = None,
    runs: Annotated[
        list[Path] | None, typer.Option(file_okay=False, help="A folder of runs; repeat it for several. Default: runs.")
    ] = None,
) -> None:
    """Write the runs' tables: one for each benchmark, backbone and tuning mode."""
    from pda_cli.runs.folder import read_runs, refuse_run_file
    from pda_cli.runs.selection import rule_named

    rule = rule_named(select or "last")
    kind = form.value if form else SUFFIXES.get(out.suffix.lower(), "table") if out else "table"
    if out and out.is_dir():
        out /= "report" + next((suffix for suffix, name in SUFFIXES.items() if name == kind), ".txt")
    if out:
        refuse_run_file(out)
    folders = runs or [o.RUNS]
    if absent := [folder for folder in folders if len(folders) > 1 and not folder.is_dir()]:
        raise UsageError(f"The folder of runs {absent[0]} does not exist.")
    read = [read_runs(folder) for folder in folders]
    every = sorted((run for some, _ in read for run in some), key=lambda run: run.status == "finished")
    found = sorted({run.id: run for run in every}.values(), key=lambda run: run.path.name)  # a run in both counts once
    faults = [fault for _, some in read for fault in some]
    for fault in faults:
        say(fault)
    if not found:
        where = ", ".join(map(str, folders))
        raise PdaError(
            f"There are no runs to report in {where}. Make one with `pda train`, or name their folder with --runs."
        )
    found = _filtered(found, {"benchmark": benchmark, "backbone": backbone, "method": methods})

    charts = []
    if figures or kind == "html":
        from pda_cli.report.figures import build_charts

        charts = build_charts(found, rule)
    if figures:
        for chart in charts:
            for suffix in ("pdf", "png"):
                with replacing(figures / f"{chart.name}.{suffix}") as path:
                    path.write_bytes(chart.render(suffix))
        say(f"Wrote {len(charts)} figures to {figures}")

    from pda_cli.report import text
    from pda_cli.report.frame import long_frame
    from pda_cli.report.tables import build_tables, selection_tables

    tables = [] if kind == "csv" else build_tables(found, rule)
    losses = selection_tables(found) if kind == "html" or (select and tables) else []
    if kind == "table" and not out:
        print_tables(tables + losses)
        return say("For a page with figures: pda report --format html --out report.html")
    if kind == "csv":
        written = text.to_csv(long_frame(found, rule))
    elif kind == "html":
        from pda_cli.report.page import to_html

        written = to_html(tables, losses, charts, len(found), rule, faults)
    else:
        written = {"markdown": text.to_markdown, "latex": text.to_latex, "table": _plain}[kind](tables + losses)
    if kind == "html" and not out and console().is_terminal:
        out = Path("report.html")  # megabytes of markup are no use on a screen
    if out:
        write_text(out, written)
        say(f"Wrote {out}")
    else:
        print(written, end="")


def _filtered(runs: "list[Run]", filters: dict[str, str | None]) -> "list[Run]":
    from pda_cli.data.names import match_names
    from pda_cli.methods.lookup.registry import ALIASES
    from pda_cli.models.names import view_names

    for key, text in filters.items():
        if text:
            values = [run.summary()[key] for run in runs]
            asked = [name.strip() for name in text.split(",")]
            if key == "method":
                asked = [ALIASES.get(name, name) for name in asked]
            elif key == "backbone":
                asked = ["+".join(view_names(name)) for name in asked]
            wanted = match_names(asked, set(values))
            if missing := [name for name in asked if name not in wanted]:
                raise UsageError(f"No run has the {key} {missing[0]!r}. There are: {', '.join(sorted(set(values)))}.")
            runs = [run for run, value in zip(runs, values, strict=True) if value in wanted.values()]
    return runs


def _plain(tables: "Sequence[Table]") -> str:
    screen = Console(markup=False, highlight=False, emoji=False, width=10_000, color_system=None)
    with screen.capture() as capture:
        print_tables(tables, screen)
    return capture.get()


def print_tables(tables: "Sequence[Table]", screen: Console | None = None) -> None:
    """A table too wide for the terminal continues below, rather than having its numbers cut."""
    screen = screen or console()
    for table in tables:
        screen.print(Text(table.title, "bold"))
        labels = [Text(row.label, "italic" if row.published else "") for row in table.rows]
        room = screen.width - max(len("Method"), *(label.cell_len for label in labels))
        parts: list[list[int]] = []
        used = room
        for index, name in enumerate(table.columns):
            width = 2 + max(cell_len(name), *(len(str(row.cells[index])) for row in table.rows))
            if used + width > room:
                parts.append([])
                used = 0
            parts[-1].append(index)
            used += width
        for part in parts:
            cells = ([Text(str(row.cells[i]), "bold" if row.cells[i].best else "") for i in part] for row in table.rows)
            rows = ([label, *rest] for label, rest in zip(labels, cells, strict=True))
            print_table(["Method", *(table.columns[i] for i in part)], rows, numbers_from=1, screen=screen)
            screen.print()
        screen.print("\n".join(table.notes) + "\n", style="dim")
