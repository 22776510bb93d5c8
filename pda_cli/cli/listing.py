from typing import Annotated

import typer

from pda_cli.cli.cache import size_text, sizes
from pda_cli.cli.output import print_table
from pda_cli.data.catalogue import BENCHMARKS, DATASETS, Dataset
from pda_cli.files import cache_home, data_home
from pda_cli.methods.lookup.registry import METHODS


def listing(method: Annotated[str | None, typer.Argument(help="Show this method's settings instead.")] = None) -> None:
    """Show the data sets, benchmarks, methods and sweep presets."""
    from pda_cli.sweep.grid import preset_summaries

    if method:
        return _settings(method)
    rows = [
        [name, ", ".join(d.domains), size_text(d.megabytes * 10**6), _on_disk(d), f"{d.terms}: {d.page}"]
        for name, d in DATASETS.items()
    ]
    print_table(["Data set", "Domains", "Size", "On disk", "Terms of use"], rows)
    print()
    print_table(["Benchmark", "Tasks"], [[name, _tasks(entry.tasks)] for name, entry in BENCHMARKS.items()])
    print()
    print_table(["Method", "What it does"], [[name, summary] for name, (_, _, summary) in METHODS.items()])
    print()
    print_table(["Sweep preset", "What it runs"], preset_summaries().items())
    print("\nBackbones: resnet50 (a benchmark's default), clip-b16+dinov2-b (your own data's), clip+dinov2 (quicker),")
    print("alexnet, small-cnn, any timm name, or an open_clip model's hf-hub: name. A+B joins frozen ones.")
    print(f"Data: {data_home()}\nCaches: {cache_home()} ({size_text(sum(sizes().values()))}; see `pda cache`)")


def _tasks(tasks: list[str]) -> str:
    return ", ".join(tasks) if len(tasks) <= 6 else f"{', '.join(tasks[:3])} and {len(tasks) - 3} more"


def _on_disk(dataset: Dataset) -> str:
    from pda_cli.data import imagenet

    if dataset is imagenet.DATASET:
        return ", ".join(imagenet.places()) or "no"
    return "yes" if dataset.folder.is_dir() else "no"


def _settings(method: str) -> None:
    from pda_cli.methods.lookup.recipes import ignored_settings, recipe
    from pda_cli.methods.lookup.registry import find_method
    from pda_cli.methods.ranges import ranges_of

    entry = find_method(method)
    kind, columns = entry.cls.settings_type(), []
    for tune in ("head", "full"):
        values = recipe(entry, tune, "office31", "resnet50") | entry.cls.recipe_for(31, tune == "head")
        idle = ignored_settings(entry, kind(**values), tune)
        columns.append({key: "-" if key in idle else str(value) for key, value in values.items()})
    print(f"{entry.name} on Office-31. Change a setting with --set KEY=VALUE. A dash marks one with no effect.\n")
    ranges = ranges_of(kind)
    rows = [
        [key, *(column[key] for column in columns), str(ranges.get(key, "")), field.description or ""]
        for key, field in kind.model_fields.items()
    ]
    print_table(["Setting", "head", "full", "Search", "Meaning"], [row for row in rows if row[1:3] != ["-", "-"]])
