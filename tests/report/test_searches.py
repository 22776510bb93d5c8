"""Picking among a search's trials, naming the winner, and writing it out."""

import tomllib
from pathlib import Path

import pytest
from helpers import rows
from report.stored import AW, DW, RECIPE, add, add_trial, column, first, history, shown

PACS = {"task": "photo:sketch", "benchmark": "pacs", "code": "its own recipe"}


def search(method="san", **changes):
    """Trial 1 wins on A → W, trial 2 on D → W, and trial 3 on their mean."""
    for task, accuracies in {"amazon:webcam": (50, 80, 60, 75), "dslr:webcam": (50, 60, 80, 75)}.items():
        for trial, accuracy in enumerate(accuracies):
            add_trial(method, trial, accuracy, task, **changes)


def winners(pda, *options):
    pda("report", "--select", "oracle", "--settings-out", "best.toml", *options)
    return tomllib.loads(Path("best.toml").read_text(encoding="utf-8"))["set"]


def test_trials_stay_out_of_a_table_until_they_are_asked_for(pda):
    search()
    assert column(first(pda), AW) == {"SAN": "50.0 (1)"} and "3 more trial(s)" in pda("report").out
    tables = shown(pda, "--trials")
    assert list(column(next(iter(tables.values())), AW)) == ["SAN", *(f"SAN (trial {k})" for k in (1, 2, 3))]
    assert tables["Trials, resnet50, tune head"]["SAN (trial 2)"] == {"Drawn settings": "lr=2.0"}
    assert column(first(pda, "--where", "trial=2"), DW) == {"SAN (trial 2)": "80.0 (1)"}
    assert [row["trial"] for row in rows(pda("report", "--format", "csv").out)] == list("01230123")


def test_a_rule_picks_on_each_task_and_every_format_names_the_winner(pda):
    search()
    table, named, *_ = shown(pda, "--select", "oracle").values()
    assert table["SAN (oracle pick for each task)"] == {AW: "**80.0 (1)**", DW: "**80.0 (1)**", "Avg": ""}
    assert named["SAN"] == {"Judged on": DW, "Winner": "trial 2, best of 4", "Settings": "lr=2.0"}
    for form in (["table"], ["markdown"], ["latex"], ["latex", "--bare"], ["html"]):
        out = pda("report", "--select", "oracle", "--format", *form).out
        assert all(text in out for text in ("trial 1, best of 4", "lr=1.0", "trial 2, best of 4", "lr=2.0", "ORACLE"))
    long = rows(pda("report", "--select", "oracle", "--format", "csv").out)
    assert [(row["task"], row["overrides"]) for row in long if row["picked"] == "true"] == [
        (AW, "lr=1.0"),
        (DW, "lr=2.0"),
    ]


def test_a_pick_on_chosen_tasks_serves_the_rest_at_their_last_step(pda):
    search()
    for trial in range(4):
        add_trial("san", trial, history((1, 99, 0, 0), (2, 30 - trial, 0, 0)), **PACS)
    options = ["--select", "oracle", "--select-on", "A:W", "--metric", "accuracy"]
    (title, office), (_, pacs), *_ = shown(pda, *options).items()
    assert "ORACLE (with the target's labels) on A:W" in title and "settings were picked" in office[None]
    assert office["SAN (oracle pick: trial 1)"] == {f"{AW}*": "**80.0 (1)**", DW: "**60.0 (1)**", "Avg": ""}
    assert pacs["SAN (oracle pick: trial 1)"]["P 31 → S 10"] == "29.0 (1)"
    assert "Searched tasks: amazon:webcam" in pda("report", "--select", "snd", "--select-on", "A:D", code=2).err
    assert "need a rule" in pda("report", "--select-on", "A:W", code=2).err


def test_the_mean_is_over_tasks_and_seeds_and_a_gap_rules_a_trial_out(pda):
    search()
    add_trial("san", 0, 0, seed=7)  # the recipe's other seeds are no part of the search
    assert winners(pda) == {"san": {"lr": 3.0}}
    for trial, accuracy in enumerate((50, 80, 90, 20)):
        add_trial("san", trial, accuracy, seed=1)
    assert winners(pda) == {"san": {"lr": 2.0}}
    add_trial("san", 4, 100), add_trial("san", 4, 100, seed=1)  # it never ran on D → W
    add_trial("san", 5, 100), add_trial("san", 5, None, seed=1), add_trial("san", 5, 100, "dslr:webcam")
    assert winners(pda) == {"san": {"lr": 2.0}}
    assert "# san: trial 2, best of 4 (2 more could not win), by oracle" in Path("best.toml").read_text()
    assert winners(pda, "--select-on", "amazon:webcam") == {"san": {"lr": 4.0}}


def test_a_single_candidate_is_never_a_pick(pda):
    add("dan", 70)
    add_trial("san", 0, 50), add_trial("san", 1, None)
    assert "pick" not in " ".join(column(first(pda, "--select", "oracle"), AW))
    assert "the only one of 2 that could win" in pda("report", "--select", "oracle").out
    assert winners(pda) == {"dan": {}, "san": {}} and "best of" not in Path("best.toml").read_text()


def test_swept_settings_compete_but_ablations_do_not(pda):
    add("san", 50), add("san", 60, overrides={"lr": 0.1}), add("san", 55, task="dslr:webcam")
    for overrides in ({"entropy_weight": 0.0}, {"flip": False, "lr": 0.1}, {"from": "source-only"}):
        add("san", 99, overrides=overrides)
    add("san-entropy", 99), add("san-entropy", 98, overrides={"lr": 0.1})
    table = first(pda, "--select", "oracle")
    assert [label for label in column(table, AW) if "pick" in label] == ["SAN (oracle pick)"]
    assert list(column(table, AW))[-1] == "SAN (oracle pick)"
    assert (table["SAN (oracle pick)"][AW], table["SAN (oracle pick)"][DW]) == ("60.0 (1)", "")
    assert winners(pda) == {"san": {"lr": 0.1}}


def test_a_drawn_zero_competes_and_a_rerun_does_not(pda):
    add_trial("san", 0, 50), add("san", 60, trial=1, drawn=["flip"], overrides={"flip": False})
    add("san", 99, overrides={"lr": 0.5})
    assert winners(pda) == {"san": {"flip": False}}


def test_one_winner_spans_benchmarks_whose_recipes_differ(pda):
    plugin, fixed = 'my "é".py:Mine', {"discriminator": [8, 4], "optimizer": "adamw"}
    search(plugin, fixed=fixed)
    for trial, accuracy in enumerate((0, 0, 90)):
        add_trial(plugin, trial, accuracy, fixed=fixed, **PACS)
    assert winners(pda) == {plugin: {"discriminator": "8,4", "optimizer": "adamw", "lr": 2.0}}
    # PACS's recipe already has this trial's draw, so its run lists no such override.
    add(plugin, 100, trial=3, overrides=fixed, settings=RECIPE | fixed | {"lr": 3.0}, **PACS)
    assert winners(pda)[plugin]["lr"] == 3.0


@pytest.mark.parametrize(
    ("other", "remedy", "filters"),
    [
        ({"tune": "full"}, "--tune", ["--tune", "head"]),
        (
            {"backbone": {"name": "alexnet", "digest": "0", "weights_file": None}},
            "--backbone",
            ["--backbone", "resnet50"],
        ),
        ({"code": "new"}, "--code", ["--code", "latest"]),
        ({"fixed": {"entropy_weight": 0.5}}, "entropy_weight=0.5", ["--where", "entropy_weight=0.1"]),
    ],
)
def test_an_ambiguous_winner_is_refused_and_the_old_file_stays(pda, other, remedy, filters):
    search(), search(**other)
    Path("best.toml").write_text("old")
    assert remedy in pda("report", "--select", "oracle", "--settings-out", "best.toml", code=2).err
    assert Path("best.toml").read_text() == "old" and winners(pda, *filters) == {"san": {"lr": 3.0}}


def test_a_method_that_missed_a_task_stops_the_file(pda):
    search()
    add_trial("dan", 0, 50), add_trial("dan", 1, 60)
    assert "No candidate of dan" in pda("report", "--select", "oracle", "--settings-out", "best.toml", code=1).err
    assert not Path("best.toml").exists()


def test_a_label_free_rule_passes_over_a_trial_that_never_trained(pda):
    keys = ("step", "accuracy", "snd", "source_fit")
    for trial, point in enumerate([(9, 80, 3.0, 0.9), (9, 5, 5.7, 0.04), (9, 85, 3.2, 0.6)]):
        add_trial("san", trial, history(point, keys=keys))
    assert first(pda, "--select", "snd")["SAN (snd pick: trial 2)"][AW] == "**85.0 (1)**"


def test_the_winners_file_names_the_rerun_plainly(pda):
    search(), add("dan", 40)
    winners(pda)
    for seed in range(2):
        add("san", 70 + seed, overrides={"lr": 3.0}, seed=seed)
    add("san", 10, overrides={"lr": 3.0, "flip": False})
    assert column(first(pda, "--settings", "best.toml"), AW) == {"DAN": "40.0 (1)", "SAN": "**70.5 ± 0.7 (2)**"}
    assert "overwritten" in pda("report", "--settings", "best.toml", "--out", "best.toml", code=2).err
