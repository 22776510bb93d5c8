"""Shaping tables for a paper: rows, columns, captions, marks, published figures and studies."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import rows
from report.stored import AW, DW, TASKS, add, add_trial, column, first, runs, shown
from rich.console import Console
from scipy import stats

from pda_cli.cli.tables import print_tables
from pda_cli.methods.lookup.registry import ABLATIONS, find_method
from pda_cli.report.ablation import UNUSED
from pda_cli.report.published import built_in
from pda_cli.report.tables import build_tables

PAPER = "Office-31: the SAN paper's table, as published on AlexNet"


def test_one_run_is_shown_with_the_papers_own_table_and_no_stray_average(pda):
    add("san", 97)
    table, paper = shown(pda).values()
    assert list(column(paper, "Avg")) == [
        *("Source only", "DAN", "RevGrad", "RTN", "ADDA", "SAN-selective", "SAN-entropy", "SAN")
    ]
    assert (paper["SAN"]["A → W"], paper["SAN"]["Avg"]) == ("80.02", "87.27") and "not measured" in paper[None]
    assert table["PADA (published [1])"] == {AW: "86.4", "Avg": ""} and "SAN (published" not in str(table)
    assert PAPER in shown(pda) and "ublished" not in pda("report", "--no-published").out


def test_published_averages_are_the_means_of_their_tasks():
    for entry in built_in():
        assert np.mean([cell.mean for cell in entry.tasks.values()]) == pytest.approx(entry.average.mean, abs=0.06)


def test_class_counts_stand_apart_from_the_average(pda):
    for task in TASKS:
        add("san", 90, task), add("dan", 80, task)
    add("san", 70, classes=20, subset="20"), add("san", 60, classes=31, subset="31")
    main, counts, _ = shown(pda).values()
    assert list(main["SAN"])[-1] == "Avg" and main["PADA (published [1])"]["Avg"] == "93.8"
    assert counts.keys() == {"SAN", None}
    assert list(counts["SAN"].items()) == [("A 31 → W 31", "60.0 (1)"), ("A 31 → W 20", "70.0 (1)"), (AW, "90.0 (1)")]
    (asked,) = shown(pda, "--columns", "A:W:20,amazon:webcam", "--methods", "san").values()
    assert asked["SAN"] == {"A 31 → W 20": "70.0 (1)", AW: "90.0 (1)"}


def test_names_of_plugins_and_their_versions(pda):
    add("ba3us", 1), add("a.py:Plain", 2), add("b.py:San", 3, title="SAN")
    add("c.py:Mine", 4, code="one", title="Draft"), add("c.py:Mine", 5, code="two", title="Ours")
    add("c.py:Mine", 6, code="one", title="Ours", seed=1)  # the edit was undone
    expected = ["BA³US", "Plain", "SAN [b.py:San]", "Ours (latest code=one)", "Ours (older code=two)"]
    assert list(column(first(pda), AW)) == expected
    assert column(first(pda, "--methods", "ours", "--code", "latest"), AW) == {"Ours": "5.0 ± 1.4 (2)"}
    assert rows(pda("report", "--format", "csv").out)[0]["method"] == "ba3us"


def test_the_user_chooses_rows_columns_and_their_order(pda):
    for task, gain in (("amazon:webcam", 0), ("dslr:webcam", 4), ("dslr:amazon", 50)):
        add("dan", 10 + gain, task), add("san", 20 + gain, task), add("san", 30 + gain, task, overrides={"lr": 0.5})
    assert list(column(first(pda, "--methods", "SAN,dan"), AW)) == ["SAN", "SAN (lr=0.5)", "DAN"]
    chosen = ["--row", "san LR = .5 as Ours, tuned", "--row", "dan", "--row", "san", "--no-counts"]
    (table,) = shown(pda, *chosen, "--columns", "avg,D→W,amazon:webcam").values()
    assert list(table) == ["Ours, tuned", "DAN", "SAN", None] and "mean of the tasks shown" in table[None]
    assert list(table["SAN"].items()) == [("Avg", "22.0"), (DW, "24.0"), (AW, "20.0")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--row", "san lr=9"], "No row fits"),
        (["--row", "san pick"], "needs --select"),
        (["--row", "dan"], "DAN (lr=0.1) and DAN (lr=0.2)"),
        (["--row", "lr=1"], "--row takes"),
        (["--columns", "D:A"], "There are: amazon:webcam"),
        (["--metric", "h-score"], "No table"),
        (["--label", "a}\\input{b"], "its own label"),
        (["--caption", "a", "--caption", "b"], "for 1 table"),
        (["--bare", "--format", "html"], "goes with LaTeX"),
        (["--format", "csv", "--row", "san"], "a row for each run"),
        (["--ablation", "san"], "in just one setting"),
        (["--against", "flip"], "differ in flip alone"),
        (["--where", "lr=7"], "There are: 0.01, 0.1, 0.2"),
        (["--where", "rl=7"], "the setting 'rl'"),
        (["--seeds", "3"], "There are: 0"),
    ],
)
def test_a_mistake_is_named_and_no_file_is_touched(pda, options, cause):
    add("san", 90), add("dan", 80, overrides={"lr": 0.1}), add("dan", 70, overrides={"lr": 0.2})
    Path("out").write_text("old")
    assert cause in pda("report", "--out", "out", *options, code=2).err and Path("out").read_text() == "old"


def test_filters_by_task_seed_and_setting(pda):
    add("san", 1), add("san", 2, seed=1), add("san", 3, "dslr:webcam"), add("san", 4, overrides={"lr": 0.5})
    add("san", 5, classes=5, subset="5 random", split_seed=8)

    def kept(*options):
        return "".join(row["accuracy"] for row in rows(pda("report", "--format", "csv", *options).out))

    assert (kept("--tasks", "DSLR -> webcam"), kept("--tasks", "A:W:10"), kept("--seeds", "1")) == ("3", "124", "2")
    assert (kept("--where", "lr=1e-2", "--seed", "0"), kept("--split-seeds", "8")) == ("135", "5")
    assert kept("--where", "lr=0.5", "--where", "lr=0.01", "--where", "discriminator=64, 64") == "12345"


@pytest.mark.parametrize("seed", range(8))
def test_marks_agree_with_a_paired_t_test(pda, seed):
    rng = np.random.default_rng(seed)
    best = rng.normal(85, 3, (len(TASKS), 4))
    other = best - rng.normal(1.0, 0.7, best.shape) - rng.normal(0, 0.9, (len(TASKS), 1))
    for (task, repeat), accuracy in np.ndenumerate(best):
        add("san", accuracy, TASKS[task], seed=repeat), add("dan", other[task, repeat], TASKS[task], seed=repeat)
    table = first(pda)
    samples = [*zip(best, other, strict=True), (best.mean(1), other.mean(1))]
    for name, (ours, theirs) in zip(table["SAN"], samples, strict=True):
        apart = round(ours.mean(), 1) != round(theirs.mean(), 1)
        marked = "†" in table["SAN"][name] + table["DAN"][name]
        assert marked == (apart and stats.ttest_rel(ours, theirs).pvalue >= 0.05)


def test_too_few_pairs_or_a_failure_claim_nothing(pda):
    for seed, accuracy in enumerate((80, 90, 85)):
        add("san", accuracy, seed=seed), add("rtn", 84, seed=seed), add("dan", 84, seed=seed + 1)
        add("pada", 84, seed=seed)
    add("pada", None, seed=3)
    table = first(pda, "--no-counts")
    assert column(table, AW) == {"DAN": "84.0 ± 0.0", "RTN": "84.0† ± 0.0", "SAN": "**85.0 ± 5.0**"} | {
        "PADA": "84.0 ± 0.0 (3/4)"
    }
    assert "paired t-test" in table[None] and "†" not in pda("report", "--no-ties").out


@pytest.mark.parametrize(
    "text",
    [
        'method,source,amazon:webcam,dslr:webcam,avg\nSLM,"Doe, 2023",91.2 ± 0.4,99,95.1\n',
        "\ufeffMy figures;;;;\r\n;;;;\r\nSource;METHOD;D → W;A->W;Average\r\n\r\nDoe, 2023;SLM;99 %;91,2+-0,4;95,1\r\n",
        "method\tbackbone\tsource\tA:W\tD:W\tD:A\tmean\t\nSLM\tResNet-50\tDoe, 2023\t91.2±0.4\t99.0\t-\t95.1\t\n",
    ],
)
def test_published_figures_of_the_users_own(pda, text):
    add("san", 90), add("san", 90, "dslr:webcam")
    Path("theirs.csv").write_bytes(text.encode())
    options = ["--published", "theirs.csv", "--no-published"]
    table = first(pda, *options)
    assert table["SLM (published [1])"] == {AW: "91.2 ± 0.4", DW: "99.0", "Avg": ""} and "Doe, 2023" in table[None]
    assert first(pda, *options, "--columns", "A:W,D:W,avg")["SLM (published [1])"]["Avg"] == "95.1"
    assert first(pda, *options, "--columns", "A:W,avg")["SLM (published [1])"]["Avg"] == ""


@pytest.mark.parametrize(
    ("text", "cause", "code"),
    [
        ("", "row of headings", 2),
        ("method,source,A:W\n", "no rows", 2),
        ("method,source,year\nX,Y,2020", "'year'", 2),
        ("method,A:W\nX,90", "line 2 has no source", 2),
        ("method,source,A:W\n\nX,Y,912", "line 3: '912'", 2),
        ("method,source,A:W\nX,Y,0.91", "in percent", 2),
        ("method,source,A:W\nX,Y,91,2", "no heading", 2),
        ("method,source,A:W,D:W\nX,Y,91", "fewer cells", 2),
        ("method,source,A:W,a:w\nX,Y,91,92", "twice", 2),
        ("method,source,A:W,backbone\nX,Y,91,alexnet", "'X' is left out", 0),
    ],
)
def test_a_faulty_file_of_published_figures_is_named(pda, text, cause, code):
    add("san", 90)
    Path("theirs.csv").write_text(text)
    assert cause in pda("report", "--published", "theirs.csv", code=code).err


@pytest.mark.parametrize("named", [False, True])
def test_the_ablation_of_a_rerun_winner(pda, named):
    won = {"lr": 2.0, "entropy_weight": 0.3}
    add_trial("san", 0, 50), add_trial("san", 2, 60), add("dan", 1), add("san-selective", 2)
    for seed in range(2):
        add("san", 70 - seed, seed=seed, overrides=won | {"entropy_weight": 0.0})
        add("san", 80 + seed, seed=seed, overrides=won)
        add("san", 82 + seed, seed=seed, overrides=won | {"flip": False})
        add("san", 75, seed=seed, overrides={"entropy_weight": 0.3})  # back at the recipe's lr
        add("san", 3, seed=seed, overrides=won | {"flip": False, "discriminator": [8]})
        add("san-entropy", 60, seed=seed, overrides={"lr": 2.0})
    Path("best.toml").write_text("[SET.SAN]\nLR = 2\nentropy-weight = 0.3")
    (table,) = shown(pda, "--ablation", "san", *["--settings", "best.toml"] * named).values()
    assert column(table, "Change") == {
        **{"SAN": "", "with entropy_weight=0.0": "-11.0", "with flip=false": "+2.0"},
        **{"with lr=0.01": "-5.5", "SAN-entropy": "-20.5"},
    }
    assert table["SAN"][AW] == "80.5 ± 0.7 (2)" and "entropy_weight=0.3 lr=2.0" in table[None]


def test_the_settings_that_ablation_methods_drop_are_as_their_classes_say():
    assert {name: find_method(name).declared("ignores")["any"] for name in ABLATIONS} == UNUSED


def test_accuracy_against_a_setting_uses_the_tasks_that_every_value_has(pda):
    for task, gain in (("amazon:webcam", 0), ("dslr:webcam", 10)):
        add("san", 50 + gain, task), add("san", 60 + gain, task, overrides={"lr": 0.002})
        add("san", 40 + gain, task, overrides={"lr": 1e-05})
    add("san", 0, "dslr:amazon"), add("dan", 1), add("san", 2, overrides={"lr": 0.5, "flip": False})
    (table,) = shown(pda, "--against", "LR", "--no-counts").values()
    assert list(table["SAN"].items()) == [("lr=1e-05", "45.0"), ("lr=0.002", "**65.0**"), ("lr=0.01", "55.0")]
    assert table.keys() == {"SAN", None} and f"the mean of {AW}, {DW}." in table[None]


def test_a_narrow_terminal_cuts_no_number_and_repeats_no_empty_row(capsys):
    for task in TASKS:
        add("san", 90, task), add("san", 92, task, seed=1)
    add("dan", 80, overrides={f"setting_{k}": 0.12345 for k in range(6)})
    print_tables(build_tables(runs()), Console(width=80, color_system=None))
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80 and out.count("Method") > 1
    assert out.count("91.0 ± 1.4 (2)") == 7 and out.count("DAN") == 1 and out.count("=0.12345") == 6


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_bare_table_compiles_inside_a_paper(pda):
    for seed, accuracy in enumerate((80, 90, 85)):
        add("ba3us", accuracy, seed=seed), add_trial("ba3us", 1, 70, seed=seed)
        add("a.py:Mine", 84, seed=seed, title='α-"Þę" 猫_1 & co')
    caption = r"100% of $x$ – \evil{}"
    pda("report", "--bare", "--select", "oracle", "--caption", caption, "--label", "tab:main_1", "--out", "t.tex")
    table = Path("t.tex").read_text(encoding="utf-8")
    assert r"BA\textsuperscript{3}US" in table and r"\label{tab:main_1}" in table and r"84.0$^\dagger$" in table
    assert "documentclass" not in table and table.count(r"\begin{table}") == 2
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{t}\input{t}\end{document}"
    Path("paper.tex").write_text(paper)
    done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout[-1500:]


def test_columns_that_share_classes_with_development_are_marked(pda):
    add("san", 90, target_classes=["bike", "mug"])
    assert "‡" not in (out := pda("report").out) and "constants" not in out
    add("sieve", 90, "dslr:webcam", target_classes=["bike", "pen"])
    out = " ".join(pda("report").out.split())
    assert "D 31 → W 2‡" in out and "A 31 → W 2‡" not in out and "Sieve's constants were fitted" in out
