"""The text for methods, rows, columns and titles."""

from collections.abc import Iterable, Sequence

from pda_cli.data.catalogue import BENCHMARKS, CUSTOM
from pda_cli.methods.lookup.registry import METHODS
from pda_cli.report.keys import Column, Group, Settings, Variant, grouped, letters_of
from pda_cli.report.scores import Score
from pda_cli.report.searches import Selection
from pda_cli.runs.selection import LABELS_USED

AVERAGE = "Avg"


def method_title(method: str) -> str:
    return METHODS[method][1] if method in METHODS else method


def method_titles(scores: Iterable[Score]) -> dict[str, str]:
    """A plug-in's is that of its latest run, or else its class's name. No two methods share one."""
    records = sorted((score.run.record for score in scores), key=lambda record: record.created)
    titles = {record.method: record.title or method_title(record.method).rpartition(".py:")[2] for record in records}
    taken = [*titles.values(), *(method_title(method) for method in METHODS if method not in titles)]
    return {
        method: title if method in METHODS or taken.count(title) == 1 else f"{title} [{method}]"
        for method, title in titles.items()
    }


def settings_text(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings)


def row_labels(scores: Sequence[Score], rule: str, shared: Settings = ()) -> dict[Variant, str]:
    """Each label says what tells its row from the others, leaving out the `shared` overrides."""
    titles, rows = method_titles(scores), grouped(scores, lambda score: score.variant)
    labels = {}
    for method, variants in grouped(rows, lambda variant: variant.method).items():
        for variant in variants:
            notes = [settings_text(tuple(pair for pair in variant.fixed if pair not in shared))]
            notes += _build_notes(variant, variants)
            if variant.picked:
                notes.append(_pick_note(variant, rows[variant], rule))
            elif variant.trial:
                twice = any(other != variant and other._replace(drawn=variant.drawn) == variant for other in variants)
                notes.append(f"trial {variant.trial}" + (f": {settings_text(variant.drawn)}" if twice else ""))
            note = ", ".join(filter(None, notes))
            labels[variant] = titles[method] + (f" ({note})" if note else "")
    return labels


def _build_notes(variant: Variant, variants: list[Variant]) -> list[str]:
    own, alike = variant.build, [other.build for other in variants if other.fixed == variant.fixed]
    prefixes = {"device": "", "precision": "", "processes": "processes=", "weights": "weights="}
    notes = [
        f"{prefix}{getattr(own, key)}"
        for key, prefix in prefixes.items()
        if any(getattr(build, key) != getattr(own, key) for build in alike)
    ]
    if any(other.build.age for other in variants):
        notes.append(f"{'older' if own.age else 'latest'} code={own.code}")
    return notes


def _pick_note(variant: Variant, scores: list[Score], rule: str) -> str:
    winners = {(score.run.record.trial, str(score.run.record.overrides)): score for score in scores}
    if len({trial for trial, _ in winners}) == 1 and (trial := scores[0].run.record.trial):
        return f"{rule} pick: trial {trial}"
    return f"{rule} pick" + (" for each task" if len(winners) > 1 else "")


def column_label(column: Column) -> str:
    """As the SAN paper writes it: A 31 → W 10."""
    letters, kind = letters_of(column.benchmark), column.subset.partition(" ")[2]
    source, target = (letters.get(domain, domain) for domain in (column.source, column.target))
    parts = [source, column.source_classes, "→", target, column.target_classes, kind and f"({kind})"]
    return " ".join(str(part) for part in parts if part) + (f" [data {column.version}]" if column.version > 1 else "")


def benchmark_title(benchmark: str) -> str:
    return BENCHMARKS[benchmark].title if benchmark in BENCHMARKS else "Own data" if benchmark == CUSTOM else benchmark


def network_label(backbone: str, weights: str) -> str:
    return backbone + (f" with weights {weights}" if weights else "")


def group_title(group: Group) -> str:
    return f"{benchmark_title(group.benchmark)}, {network_label(group.backbone, group.weights)}, tune {group.tune}"


def caveat(selection: Selection) -> str:
    """What every title must say of how its figures were chosen."""
    rule = selection.rule
    if rule == "last":
        return ""
    if selection.on is None:
        return f"{rule.upper()} (picked with {LABELS_USED[rule]})" if rule in LABELS_USED else f"selected by {rule}"
    how = f"{rule.upper()} (with {LABELS_USED[rule]})" if rule in LABELS_USED else rule
    return f"settings picked by {how} on {', '.join(map(str, selection.on)) or 'the searched tasks'}"
