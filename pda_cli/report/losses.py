"""What each selection rule loses against the oracle."""

from dataclasses import replace
from statistics import fmean

from pda_cli.report.keys import Column, Group, Repeat, Variant
from pda_cli.report.labels import group_title, network_label
from pda_cli.report.layout import Layout, views
from pda_cli.report.searches import Results
from pda_cli.report.table import Cell, Row, Table
from pda_cli.runs.selection import RULES

Place = tuple[Group, Variant, Column, Repeat]


def selection_tables(results: Results, layout: Layout) -> list[Table]:
    """In points, averaged over a row's runs. A pick's row compares each rule's pick with the oracle's."""
    ruled = {rule: results.under(rule) for rule in RULES}
    oracle = ruled.pop("oracle")
    accuracies = {rule: _accuracies(own) for rule, own in ruled.items()}
    plain = replace(layout, rows=(), settings={})
    tables = []
    for view in views(oracle, plain, rule="each rule's"):
        cells = {}
        for row, scores in view.rows.items():
            best = {(s.group, row, s.column, s.repeat): value for s in scores if (value := s.value()) is not None}
            cells[row] = {rule: _loss(best, own) for rule, own in accuracies.items()}
        if rules := [rule for rule in ruled if any(own[rule].scored for own in cells.values())]:
            rows = [Row(view.labels[row], row.method, [own[rule] for rule in rules]) for row, own in cells.items()]
            group, notes = view.group, ["Mean over the row's runs (count). Lower is better."]
            notes += ["one-shot uses one target label a class."] * ("one-shot" in rules)
            subject = f"{group_title(group)}: points lost against the oracle, which uses the target's labels"
            tables.append(
                Table(subject, group.benchmark, network_label(group.backbone, group.weights), rules, rows, notes)
            )
    return tables


def _accuracies(results: Results) -> dict[Place, float]:
    scores = results.scores + results.picked_rows()
    return {(s.group, s.variant, s.column, s.repeat): value for s in scores if (value := s.value()) is not None}


def _loss(best: dict[Place, float], chosen: dict[Place, float]) -> Cell:
    losses = [value - chosen[place] for place, value in best.items() if place in chosen]
    return Cell(fmean(losses), None, len(losses), len(losses)) if losses else Cell()
