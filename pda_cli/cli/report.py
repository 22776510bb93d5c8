from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pda_cli.cli import finding as f
from pda_cli.cli.output import console
from pda_cli.cli.tables import plain_text, print_tables
from pda_cli.console import say
from pda_cli.errors import UsageError
from pda_cli.files import replacing, write_text

if TYPE_CHECKING:
    from pda_cli.report.charts import Chart
    from pda_cli.report.searches import Selection
    from pda_cli.report.table import Table
    from pda_cli.runs.folder import Run

Format = StrEnum("Format", ["table", "csv", "markdown", "latex", "html"])
Metric = StrEnum("Metric", {"accuracy": "accuracy", "class_mean": "class-mean", "h_score": "h-score"})
SUFFIXES = {".csv": "csv", ".md": "markdown", ".tex": "latex", ".html": "html", ".htm": "html"}


def _choosing(*names: str, **more: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Selection", **more)


def _showing(*names: str, **more: Any) -> Any:
    return typer.Option(*names, rich_help_panel="What the tables show", **more)


def report(
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Default: what --out's suffix says, or table."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write to this file instead of to stdout.")] = None,
    figures: Annotated[
        Path | None, typer.Option(file_okay=False, help="Also write each figure here, as PDF and PNG.")
    ] = None,
    runs: f.Folders = None,
    select: Annotated[
        str | None,
        _choosing(metavar="RULE", help="last (the default), entropy, snd, source, dev, one-shot or oracle."),
    ] = None,
    select_on: Annotated[
        str | None, _choosing(metavar="S:T,...", help="Pick one trial on these tasks, and use it on all.")
    ] = None,
    settings_out: Annotated[
        Path | None, _choosing(dir_okay=False, help="Write each method's winner as a sweep file.")
    ] = None,
    settings: Annotated[
        Path | None,
        _choosing(exists=True, dir_okay=False, help="Show each method as run with this sweep file's settings."),
    ] = None,
    trials: Annotated[bool, _choosing("--trials", help="Give every trial a row.")] = False,
    row: Annotated[
        list[str] | None, _showing(metavar="ROW", help="Such as 'san' or 'san lr=0.1 as Ours'. Repeat it.")
    ] = None,
    columns: Annotated[str | None, _showing(metavar="S:T,...,avg", help="These columns, in this order.")] = None,
    metric: Annotated[
        Metric | None, _showing(case_sensitive=False, metavar="NAME", help="Only accuracy, class-mean or h-score.")
    ] = None,
    ablation: Annotated[
        str | None, _showing(metavar="METHOD", help="The method beside its runs with one thing changed.")
    ] = None,
    against: Annotated[str | None, _showing(metavar="SETTING", help="Accuracy against this setting.")] = None,
    caption: Annotated[
        list[str] | None, _showing(metavar="TEXT", help="The first table's title. Repeat it for the next.")
    ] = None,
    label: Annotated[
        list[str] | None, _showing(metavar="KEY", help="The first table's LaTeX label. Repeat it for the next.")
    ] = None,
    bare: Annotated[bool, _showing("--bare", help="LaTeX with no preamble, for \\input.")] = False,
    no_counts: Annotated[bool, _showing("--no-counts", help="Leave out the number of runs.")] = False,
    no_ties: Annotated[bool, _showing("--no-ties", help="Leave out the marks of the paired test.")] = False,
    no_published: Annotated[bool, _showing("--no-published", help="Leave out pda's published figures.")] = False,
    published: Annotated[
        Path | None, _showing(exists=True, dir_okay=False, help="A CSV file of more published figures.")
    ] = None,
    benchmark: f.Benchmarks = None,
    backbone: f.Backbones = None,
    tune: f.Tunes = None,
    methods: f.Methods = None,
    tasks: f.Tasks = None,
    seeds: f.Seeds = None,
    split_seeds: f.SplitSeeds = None,
    status: f.Status = None,
    code: f.Code = None,
    where: f.Where = None,
) -> None:
    """Write the runs' tables: one for each benchmark, backbone and tuning mode."""
    from pda_cli.report import contents, frame
    from pda_cli.report.filters import Filters, find_method
    from pda_cli.report.layout import Layout
    from pda_cli.report.published import read_published
    from pda_cli.report.searches import Results
    from pda_cli.report.winners import winners_file
    from pda_cli.runs.selection import with_one_shot

    selection = _selection(select, select_on, settings_out)
    kind, out = _destination(form, out, bare)
    _check_outputs([out, settings_out], [settings, published])
    if kind == "csv" and (row or columns or ablation or against or settings or published or caption):
        raise UsageError(
            "The CSV has a row for each run, so only filters and --select shape it. Try --format markdown."
        )
    every, faults = f.read_folders(runs)
    filters = Filters(benchmark, backbone, tune, methods, tasks, seeds, split_seeds, status, code, where or [])
    found = filters.apply(_each_once(every))
    if selection.rule == "one-shot":
        found = with_one_shot(found)
    layout = Layout(
        **contents.named_parts(found, methods, row or [], columns, settings),
        metric=metric.name if metric else None,
        trials=trials,
        counts=not no_counts,
        ties=not no_ties,
        published=not no_published,
        own_published=read_published(published) if published else [],
    )
    study = contents.Study(ablation and find_method(ablation, found), against)
    results = Results.of(found, selection)
    winners = winners_file(results) if settings_out else ""
    extras = not (bare or row or columns or caption)  # whoever shapes a table wants that table
    tables = [] if kind == "csv" else contents.report_tables(results, layout, study, extras)
    tables = contents.captioned(tables, caption or [], label or [])
    losses = contents.loss_tables(results, layout, study) if kind == "html" or (select and tables and extras) else []

    charts = []
    if figures or kind == "html":
        from pda_cli.report.figures import build_charts

        charts = build_charts(results, layout, study)
    if figures:
        _write_figures(charts, figures)
    if kind == "table" and not out:
        print_tables(tables + losses)
        say("For a page with figures: pda report --format html --out report.html")
    elif kind == "csv":
        _write(frame.to_csv(frame.long_rows(found, selection)), out)
    elif kind == "html":
        from pda_cli.report.page import to_html

        # Megabytes of markup are no use on a screen.
        out = out or (Path("report.html") if console().is_terminal else None)
        _write(to_html(tables, losses, charts, len(found), selection, faults), out)
    else:
        _write(_text(kind, tables + losses, bare), out)
    if settings_out:
        _write(winners, settings_out)


def _selection(select: str | None, select_on: str | None, settings_out: Path | None) -> "Selection":
    from pda_cli.report.filters import items
    from pda_cli.report.keys import TaskName
    from pda_cli.report.searches import Selection
    from pda_cli.runs.selection import rule_named

    rule = rule_named(select or "last")
    if select_on is None and not settings_out:
        return Selection(rule)
    if rule == "last":
        raise UsageError("--select-on and --settings-out need a rule that compares trials, such as --select entropy.")
    return Selection(rule, () if select_on is None else tuple(map(TaskName.parse, items("task", select_on))))


def _destination(form: Format | None, out: Path | None, bare: bool) -> tuple[str, Path | None]:
    usual = "latex" if bare else "table"
    kind = form.value if form else SUFFIXES.get(out.suffix.lower(), usual) if out else usual
    if bare and kind != "latex":
        raise UsageError(f"--bare goes with LaTeX, not {kind}.")
    if out and out.is_dir():
        out /= "report" + next((suffix for suffix, name in SUFFIXES.items() if name == kind), ".txt")
    return kind, out


def _check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    from pda_cli.runs.folder import refuse_run_file

    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        refuse_run_file(path)
        if path.resolve() in taken:
            raise UsageError(f"{path} is named by two options, and would be overwritten. Choose another file.")
        taken.append(path.resolve())


def _each_once(runs: "list[Run]") -> "list[Run]":
    """A run that is in two folders counts once, and as finished if either copy is."""
    return list({run.id: run for run in sorted(runs, key=lambda run: run.status == "finished")}.values())


def _text(kind: str, tables: "Sequence[Table]", bare: bool) -> str:
    from pda_cli.report.latex import to_latex
    from pda_cli.report.markdown import to_markdown

    return to_latex(tables, bare) if kind == "latex" else {"markdown": to_markdown, "table": plain_text}[kind](tables)


def _write(text: str, out: Path | None) -> None:
    if out:
        write_text(out, text)
        say(f"Wrote {out}")
    else:
        print(text, end="")


def _write_figures(charts: "Sequence[Chart]", folder: Path) -> None:
    for chart in charts:
        for suffix in ("pdf", "png"):
            with replacing(folder / f"{chart.name}.{suffix}") as path:
                path.write_bytes(chart.render(suffix))
    say(f"Wrote {len(charts)} figures to {folder}")
