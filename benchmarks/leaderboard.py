"""Run columns of the leaderboard, keep their accuracies in leaderboard.csv, and print its tables."""

import argparse
from pathlib import Path

import pandas as pd

from pda_cli import api
from pda_cli.cli.app import run
from pda_cli.methods.lookup.registry import METHODS
from pda_cli.models.names import OWN_DATA
from pda_cli.process import tune_process

RESULTS, SEEDS = Path(__file__).with_suffix(".csv"), (0, 1, 2)
COLUMNS = {"office31": "Office-31", "random": "Office-31, random 10", "pacs": "PACS", "grocery": "Grocery"}
ROWS = {
    "resnet50": [name for name in METHODS if name != "zero-shot"],
    OWN_DATA: ["source-only", "zero-shot", "rtn", "san", "ba3us", "sieve"],
    "clip+dinov2": ["sieve"],
}


def measure(column, backbone, methods, seed, runs, *more):
    """In the random column, each seed has its own draw of classes."""
    task = ["office31", "--split-seeds", str(100 + seed)] if column == "random" else [column]
    folder = runs / f"{column}-{backbone}-{seed}"
    options = ["--backbone", backbone, "--tune", "head", "--seeds", str(seed), "--runs", str(folder)]
    if run(["sweep", *task, "--methods", ",".join(methods), *options, *more]):
        raise SystemExit(1)
    found = api.results(folder).assign(column=column, backbone=backbone)
    if found.duplicated(["method", "task"]).any():
        raise SystemExit(f"{folder} holds runs of older code too. Delete them with `pda runs --delete --code older`.")
    return found[["backbone", "column", "seed", "method", "source", "target", "accuracy", "class_mean_accuracy"]]


def means(results):
    """Over the tasks, for each method, column and seed."""
    score = results.class_mean_accuracy.where(results.column.isin(["pacs", "grocery"]), results.accuracy)
    return score.groupby([results.method, results.column, results.seed]).mean()


def table(results):
    """The mean over tasks, and its standard deviation over seeds."""
    seeds = means(results).groupby(["method", "column"])
    cells = seeds.mean().map("{:.1f}".format) + seeds.std().map(" ± {:.1f}".format).replace(" ± nan", "")
    cells = cells.unstack().reindex(index=METHODS, columns=COLUMNS).dropna(how="all").dropna(how="all", axis=1)
    lines = [["Method", *map(COLUMNS.get, cells)], ["---", *["--:"] * cells.shape[1]]]
    lines += [[METHODS[name][1], *row] for name, row in cells.fillna("").iterrows()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", nargs="*", choices=COLUMNS, default=COLUMNS, help="default: all")
    parser.add_argument("--backbones", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="default: each backbone's own rows")
    parser.add_argument("--runs", type=Path, default=Path("runs/leaderboard"))
    options = parser.parse_args()
    tune_process()
    keys = ["backbone", "column", "seed", "method", "source", "target"]
    for backbone in options.backbones:
        for column in options.columns:
            for seed in SEEDS:
                new = measure(column, backbone, options.methods or ROWS[backbone], seed, options.runs)
                every = pd.concat([pd.read_csv(RESULTS), new]) if RESULTS.exists() else new
                every.drop_duplicates(keys, keep="last").sort_values(keys).round(2).to_csv(RESULTS, index=False)
    for backbone, results in pd.read_csv(RESULTS).groupby("backbone"):
        print(f"\n{backbone}\n\n{table(results)}")


if __name__ == "__main__":
    main()
