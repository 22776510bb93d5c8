"""Each method's gain over source-only, from runs paired on the task, the class draw and the seed."""

import pandas as pd
from scipy.stats import t as student

PAIR = ["column", "draw", "seed"]


def paired_gains(frame: pd.DataFrame) -> pd.DataFrame:
    """For each row of one table: `gain` in points, `margin` of its 95% interval, and the number of `pairs`.

    Seeds of one task are not independent evidence about other tasks. So with several tasks or draws the interval is
    over their mean gains, and only with a single one is it over seeds.
    """
    frame = frame[frame.accuracy.notna()]
    baselines = frame[frame.method == "source-only"]
    others = frame[frame.method != "source-only"]
    # A run is compared with source-only under the same overrides where there is one, and else under the recipe.
    alike = others.merge(
        baselines[[*PAIR, "notes", "accuracy"]], how="left", on=[*PAIR, "notes"], suffixes=("", "_base")
    )
    plain = baselines[baselines.overrides == ""].drop_duplicates(PAIR, keep="last")
    pairs = alike.merge(plain[[*PAIR, "accuracy"]], how="left", on=PAIR, suffixes=("", "_plain"))
    pairs["gain"] = pairs.accuracy - pairs.accuracy_base.fillna(pairs.accuracy_plain)
    rows = []
    for (method, row), group in pairs.dropna(subset="gain").groupby(["method", "row"]):
        tasks = group.groupby(["column", "draw"]).gain.mean()
        units = tasks if len(tasks) > 1 else group.gain
        rows.append((method, row, units.mean(), student.ppf(0.975, len(units) - 1) * units.sem(), len(group)))
    return pd.DataFrame(rows, columns=["method", "row", "gain", "margin", "pairs"])
