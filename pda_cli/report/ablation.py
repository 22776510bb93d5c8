"""A method beside the runs that differ from it in one setting, and beside its ablation methods."""

from collections.abc import Sequence
from dataclasses import replace

from pda_cli.errors import UsageError
from pda_cli.methods.lookup.registry import ABLATIONS
from pda_cli.report.keys import Settings, Variant, grouped, value_order
from pda_cli.report.labels import method_titles, settings_text
from pda_cli.report.layout import Heading, Layout, View
from pda_cli.report.paired import difference
from pda_cli.report.scores import Score
from pda_cli.report.searches import Results, changes, is_off
from pda_cli.report.table import Cell, Table
from pda_cli.report.tables import measured_table, parts

Rows = dict[Variant, list[Score]]
# A run drops the overrides that its method has no use for. The classes say which, but they need torch.
UNUSED = {
    "san-selective": {"weighting", "sharpness", "threshold"},
    "san-entropy": {"discriminator_norm", "entropy_weight"},
}


def ablation_tables(results: Results, layout: Layout, method: str) -> list[Table]:
    tables = []
    related = [
        score for score in results.scores if method in (score.variant.method, ABLATIONS.get(score.variant.method))
    ]
    for _, scores in sorted(grouped((s for s in related if not s.variant.trial), lambda score: score.group).items()):
        if view := _view(grouped(scores, lambda score: score.variant), method, layout.settings.get(method)):
            for words, headings, metric in parts(view, layout):
                about = ", ".join(filter(None, [words, f"ablation of {next(iter(view.labels.values()))}"]))
                table = measured_table(view, headings, metric, about, results, layout)
                tables += [_with_change(table, view, headings, metric)] if len(table.rows) > 1 else []
    if not tables:
        raise UsageError(
            f"No run differs from {method} in just one setting. Repeat its sweep with one more, such as --set KEY=0."
        )
    return tables


def _view(rows: Rows, method: str, wanted: Settings | None) -> View | None:
    own = [variant for variant in rows if variant.method == method]
    bases = [variant for variant in own if wanted is None or not changes(rows[variant][0], wanted)]
    variants = {base: _one_changed(base, own, rows) for base in bases}
    if not variants:
        return None
    # The whole method is the row that the others surround. Of two rows, it is the plainer, or the one that ran first.
    base = min(
        bases,
        key=lambda base: (
            base.build.age,
            -len(variants[base]),
            sum(is_off(value) for _, value in base.fixed),
            len(base.fixed),
        ),
    )
    titles = method_titles(score for scores in rows.values() for score in scores)
    labels = {base: titles[method]}
    labels |= {variant: f"with {settings_text(change)}" for variant, change in variants[base].items()}
    labels |= {variant: titles[variant.method] for variant in _ablation_methods(base, rows)}
    shown = {variant: rows[variant] for variant in labels}
    return View(rows[base][0].group, shown, labels) if len(shown) > 1 else None


def _one_changed(base: Variant, variants: Sequence[Variant], rows: Rows) -> dict[Variant, Settings]:
    changed = {other: changes(rows[other][0], base.fixed) for other in variants if other.build == base.build}
    single = [(other, change) for other, change in changed.items() if len(change) == 1]
    return dict(sorted(single, key=lambda pair: (pair[1][0][0], value_order(pair[1][0][1]))))


def _ablation_methods(base: Variant, rows: Rows) -> list[Variant]:
    """Those that ran with the base's settings."""
    found = []
    for method in (name for name, whole in ABLATIONS.items() if whole == base.method):
        alike = [
            variant
            for variant in rows
            if variant.method == method
            and set(variant.fixed) <= set(base.fixed)
            and {key for key, _ in set(base.fixed) - set(variant.fixed)} <= UNUSED[method]
        ]
        found += sorted(alike, key=lambda variant: (variant.build.age, -len(variant.fixed)))[:1]
    return found


def _with_change(table: Table, view: View, headings: Sequence[Heading], metric: str) -> Table:
    averaged = [heading.columns for heading in headings if heading.average and heading.columns]
    columns = set(averaged[0] if averaged else (column for heading in headings for column in heading.columns))
    runs = {view.labels[row]: [score for score in own if score.column in columns] for row, own in view.rows.items()}
    whole, rows = next(iter(runs.values())), []
    for row in table.rows:
        own = runs[row.label]
        covered = {score.column for score in own if score.value(metric) is not None} == columns
        gap = difference(own, whole, metric) if covered and own is not whole else None
        rows.append(replace(row, cells=[*row.cells, Cell(gap.mean, form="+z.1f") if gap else Cell()]))
    notes = ["Change is the mean difference from the first row, between runs of the same task and seed."]
    notes += [f"The first row has {settings_text(fixed)}."] if (fixed := next(iter(view.rows)).fixed) else []
    return replace(table, columns=[*table.columns, "Change"], rows=rows, notes=table.notes + notes)
