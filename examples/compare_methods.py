"""Compare methods over seeds, and work with the results in pandas.

python examples/compare_methods.py amazon webcam [BACKBONE]
"""

import sys

from pda_cli import api

source, target = sys.argv[1:3]
backbone = sys.argv[3] if len(sys.argv) > 3 else "resnet50"

runs = [
    api.train(method, source, target, backbone=backbone, tune="head", seed=seed)
    for method in ("source-only", "san", "sieve")
    for seed in (0, 1)
]
results = api.results()
ours = results[results.run_id.isin([run.id for run in runs])]
print(ours.groupby("method").accuracy.agg(["mean", "std", "count"]).round(1))
