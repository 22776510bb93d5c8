"""Repeat rows of the leaderboard, which ran in bfloat16, in float32. Print how far bfloat16 moves each average."""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.leaderboard import COLUMNS, RESULTS, ROWS, SEEDS, means, measure
from pda_cli.models.names import OWN_DATA
from pda_cli.process import tune_process

METHODS = ["source-only", "rtn", "san", "ba3us", "sieve"]
DATA = ["office31", "pacs", "grocery"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--backbones", nargs="+", choices=["resnet50", OWN_DATA], default=["resnet50", OWN_DATA])
    parser.add_argument("--methods", nargs="+", choices=ROWS[OWN_DATA], default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, choices=SEEDS, default=SEEDS)
    parser.add_argument("--runs", type=Path, default=Path("runs/precision"))
    options = parser.parse_args()
    tune_process()
    board = pd.read_csv(RESULTS)
    for backbone in options.backbones:
        exact = pd.concat(
            measure(column, backbone, options.methods, seed, options.runs, "--set", "precision=float32")
            for column in options.columns
            for seed in options.seeds
        )
        moved = (means(board[board.backbone == backbone]) - means(exact)).dropna().groupby(["method", "column"]).mean()
        print(f"\n{backbone}: bfloat16 less float32\n\n{moved.unstack().rename(columns=COLUMNS).round(2)}")


if __name__ == "__main__":
    main()
