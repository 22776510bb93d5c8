"""Naming the winners of searches: in a table, and as a sweep file that runs them again."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from pda_cli.data.benchmarks import read_toml
from pda_cli.data.names import setting_key
from pda_cli.errors import PdaError, UsageError, bullets
from pda_cli.report.keys import Settings, grouped, settings_of
from pda_cli.report.labels import caveat, column_label, method_titles, network_label, row_labels, settings_text
from pda_cli.report.layout import Layout
from pda_cli.report.searches import Candidate, Pick, Results, Search, find_searches
from pda_cli.report.table import Cell, Row, Table

NOT_SETTINGS = {"from": "--from-run", "recipe": "--recipe"}  # overrides that options make, with those options


def _standing(pick: Pick) -> str:
    """The winner, and the field that it beat."""
    if not pick.ranking:
        return "none: no candidate has a score on every chosen task and seed"
    (trial, _), field, total = pick.ranking[0], len(pick.ranking), len(pick.search.candidates)
    name = f"trial {trial}, " if pick.search.has_trials else ""
    if not pick.is_choice:
        return f"{name}the only one of {total} that could win"
    return f"{name}best of {field}" + (f" ({total - field} more could not win)" if field < total else "")


def winner_tables(results: Results, layout: Layout) -> list[Table]:
    tables = []
    asked = {choice.method for choice in layout.rows}
    picks = [pick for pick in results.picks if not asked or pick.search.setup.method in asked]
    for (backbone, weights, tune), own in sorted(grouped(picks, lambda pick: pick.search.setup.mode).items()):
        titles, rows = method_titles(score for pick in own for score in pick.search.scores), []
        own.sort(key=lambda pick: layout.rank(pick.search.setup.method))
        for same in grouped(
            own, lambda pick: (pick.search.setup, pick.search.fixed, _standing(pick), *pick.ranking[:1])
        ).values():
            pick, setup = same[0], same[0].search.setup
            settings = (settings_text(pick.ranking[0][1]) or "the recipe") if pick.ranking else ""
            tasks = ", ".join(column_label(column) for each in same for column in each.chosen_on)
            label = titles[setup.method] + " (older code)" * bool(setup.build.age)
            rows.append(Row(label, setup.method, [Cell(text=text) for text in (tasks, _standing(pick), settings)]))
        network = network_label(backbone, weights)
        table = Table(f"Winners, {network}, tune {tune}", "", network, ["Judged on", "Winner", "Settings"], rows)
        tables.append(_with_tasks_once(table, caveat(results.selection)))
    return tables


def _with_tasks_once(table: Table, caution: str) -> Table:
    """Where every winner was picked on the same tasks, a note lists them in place of a column."""
    tasks = {row.cells[0].text for row in table.rows}
    skip = len(tasks) == 1
    rows = [Row(row.label, row.method, row.cells[skip:]) for row in table.rows]
    notes = [f"Judged on {text}." for text in tasks if skip and text]
    if any("could" in row.cells[1].text for row in table.rows):
        notes.append("A candidate cannot win if it lacks a score on a task or seed, or if it never fitted the source.")
    return Table(table.subject, "", table.network, table.columns[skip:], rows, notes, caution, words=True)


def trial_tables(results: Results, layout: Layout) -> list[Table]:
    """What each trial drew."""
    scores = [score for score in results.scores if score.variant.trial]
    tables = []
    for (backbone, weights, tune), own in sorted(grouped(scores, lambda score: score.group.mode).items()):
        labels, network = row_labels(own, results.selection.rule), network_label(backbone, weights)
        lines = {(labels[v], v.method, settings_text(v.drawn)): None for v in sorted(labels, key=layout.row_order)}
        rows = [Row(label, method, [Cell(text=drawn)]) for label, method, drawn in lines]
        tables.append(Table(f"Trials, {network}, tune {tune}", "", network, ["Drawn settings"], rows, words=True))
    return tables


def winners_file(results: Results) -> str:
    """A table of overrides for each method that has a search."""
    searches = find_searches(results.scores)
    modes = sorted({search.setup.mode for search in searches if search.contested()})
    if not modes:
        raise UsageError("No method has run with several settings. Search with `pda sweep --trials N` first.")
    if len(modes) > 1:
        found = bullets(f"{network_label(backbone, weights)}, tune {tune}" for backbone, weights, tune in modes)
        raise UsageError(f"A settings file is for one backbone and mode. Choose with --backbone or --tune:{found}")
    backbone, weights, tune = modes[0]
    picks = {(pick.search.setup, pick.search.fixed): pick for pick in results.picks}
    tasks = dict.fromkeys(column_label(column) for pick in results.picks for column in pick.chosen_on)
    lines = [
        _comment(f"For {network_label(backbone, weights)}, tune {tune}: {caveat(results.selection)}."),
        _comment(f"Judged at the last step, by the mean over {', '.join(tasks)}."),
    ]
    methods = grouped((search for search in searches if search.setup.mode == modes[0]), lambda s: s.setup.method)
    for method in sorted(methods, key=Layout().rank):
        search = _only_search(method, methods[method])
        if pick := picks.get((search.setup, search.fixed)):
            if not pick.ranking:
                raise PdaError(
                    f"No candidate of {method} has a score on every chosen task and seed, so nothing was written. "
                    "Repeat the sweep to finish it, or narrow --select-on, --seeds or --methods."
                )
            winner, standing = pick.ranking[0], _standing(pick) + f", by {results.selection.rule}" * pick.is_choice
        elif len(search.candidates) == 1:
            winner, standing = next(iter(search.candidates)), "its only candidate"
        else:
            raise UsageError(f"The settings of {method} never ran on the same task and seed. Narrow them with --where.")
        lines += ["", _comment(f"{method}: {standing}"), f"[set.{_toml_key(method)}]", *_assignments(search, winner)]
    return "\n".join(lines) + "\n"


def _only_search(method: str, searches: Sequence[Search]) -> Search:
    """Runs that never competed, such as those of an earlier version, do not make a search ambiguous."""
    contests = [search for search in searches if search.has_trials] or [s for s in searches if s.contested()]
    contests = contests or [min(searches, key=lambda search: search.setup.build.age)]
    if len(contests) > 1:
        builds = [search.scores[0].variant.build for search in contests]
        found = bullets(
            f"code={build.code} ({'older' if build.age else 'latest'}) device={build.device} "
            f"precision={build.precision} {settings_text(search.fixed)}"
            for search, build in zip(contests, builds, strict=True)
        )
        raise UsageError(f"{method} has {len(contests)} searches. Choose one with --code or --where:{found}")
    return contests[0]


def _assignments(search: Search, winner: Candidate) -> list[str]:
    values = {key: value for score in search.candidates[winner] for key, value in score.run.record.overrides.items()}
    lines = []
    for key, text in settings_of(values):
        if key in NOT_SETTINGS:
            lines.append(_comment(f"It ran with {NOT_SETTINGS[key]} ({text}). Give that again."))
        else:
            lines.append(f"{_toml_key(key)} = {text if isinstance(values[key], int | float) else _toml_string(text)}")
    return lines


def _comment(text: str) -> str:
    return "# " + "".join(char if char.isprintable() else " " for char in text)


def _toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml_string(name)


def read_winners(path: Path) -> dict[str, Settings]:
    """The settings of each method, by its name as the file spells it."""
    table = next((value for key, value in read_toml(path).items() if setting_key(key) == "set"), None)
    entries = table.items() if isinstance(table, dict) else []
    shared = {key: value for key, value in entries if not isinstance(value, dict)}
    methods = {key: shared | value for key, value in entries if isinstance(value, dict)}
    if not methods:
        raise UsageError(f"{path} has no [set.METHOD] table. `pda report --select RULE --settings-out` writes them.")
    for method, values in methods.items():
        if several := [key for key, value in values.items() if isinstance(value, list) and len(value) != 1]:
            raise UsageError(f"{path} gives {method} several values of {several[0]}. --settings needs one of each.")
    return {name: settings_of({setting_key(k): v for k, v in values.items()}) for name, values in methods.items()}
