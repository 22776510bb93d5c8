"""Searches: the ranges that settings declare, `--trials`, and a grid for each method."""

from pathlib import Path
from typing import Annotated

import pytest
from helpers import TRAINED, record
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from pda_cli.data.catalogue import BENCHMARKS, DOMAINS
from pda_cli.data.splits import choose_classes
from pda_cli.methods.lookup.recipes import SEARCHED, apply_overrides, recipe
from pda_cli.methods.lookup.registry import ABLATIONS, find_method
from pda_cli.methods.ranges import Around, Choice, Range, draw
from pda_cli.sweep.grid import load_grid

SMALL = ["--backbone", "small-cnn", "--steps", 2, "--set", "image_size=16", "--device", "cpu", "--workers", 1]
PLUGIN = """
from typing import Annotated
from pda_cli.methods.ranges import Range
from pda_cli.methods.settings import Settings
from pda_cli.methods.source_only import SourceOnly
class MySettings(Settings):
    weight: Annotated[float, Range(2, 3)] = 1.0
class Mine(SourceOnly):
    settings: MySettings
    title = "My method"
"""
DIVERGING = "        return {'source': super().losses(batch)['source'] / (self.settings.weight < 2)}"


class Ranged(BaseModel):
    rate: Annotated[float, Range(1e-4, 1)] = 0.1
    count: Annotated[int, Range(0, 10)] = 3
    weight: Annotated[float, Around(4)] = 2.0
    kind: Annotated[str, Choice("a", "b")] = "a"
    other: float = 1.0


@given(st.integers(1, 10**6))
def test_a_draw_is_in_range_and_does_not_depend_on_what_else_is_drawn(trial):
    values = Ranged().model_dump()
    drawn = draw(Ranged, values, trial)
    assert 1e-4 <= drawn["rate"] <= 1 and drawn["count"] in range(11) and 0.5 <= drawn["weight"] <= 8
    assert drawn["kind"] in ("a", "b") and "other" not in drawn
    assert draw(Ranged, values, trial, ["rate"]) == {key: value for key, value in drawn.items() if key != "rate"}


def test_a_positive_range_is_even_in_the_logarithm():
    rates = [draw(Ranged, Ranged().model_dump(), trial)["rate"] for trial in range(1, 401)]
    assert 160 < sum(rate < 0.01 for rate in rates) < 240


@pytest.mark.parametrize("tune", ["head", "full"])
def test_every_methods_draws_are_valid_settings(tune):
    for entry in map(find_method, TRAINED):
        values = recipe(entry, tune, "office31", "resnet50")
        draws = [draw(entry.cls.settings_type(), values, trial) for trial in range(40)]
        changed = [apply_overrides(entry, values, drawn)[1] for drawn in draws]
        assert not changed[0] and all(changed[1:])


def test_trials_begin_with_the_recipe_and_a_longer_search_resumes(pda, toy):
    Path("mine.py").write_text(PLUGIN)
    sweep = ["sweep", *toy.task(), *SMALL, "--methods", "san,sieve,mine.py:Mine", "--set", "reversal=0.7"]
    assert "5 runs, 0 finished" in pda(*sweep, "--trials", 2).err  # a frozen Sieve has nothing to draw
    assert "3 runs, 3 finished" in pda(*sweep, "--dry-run").out
    assert "14 runs, 5 finished" in pda(*sweep, "--trials", 3, "--seeds", "0,1", "--dry-run").out
    trials = {run["method"]: run for run in map(record, Path("runs").glob("[!.]*")) if run["trial"] == 1}
    assert trials["san"]["drawn"] == ["adversarial_weight", "entropy_weight", "lr"]
    assert trials["san"]["settings"]["reversal"] == 0.7
    mine = trials["mine.py:Mine"]
    assert mine["drawn"] == ["lr", "weight"] and 2 <= mine["settings"]["weight"] <= 3 and mine["title"] == "My method"
    assert "2 to 3" in pda("list", "mine.py:Mine").out


def test_a_trial_that_diverges_does_not_fail_the_sweep(pda, toy):
    Path("mine.py").write_text(PLUGIN + "    def losses(self, batch):\n" + DIVERGING)
    sweep = ["sweep", *toy.task(), *SMALL, "--methods", "mine.py:Mine", "--trials", 2]
    assert pda(*sweep).err.count("diverged, so it cannot win") == 1
    assert "1 of 2 runs failed" in pda(*sweep, "--set", "weight=2", code=1).err  # the user's own settings do


def test_each_method_has_its_own_grid_and_options_replace_it(pda, toy):
    Path("mine.py").write_text(PLUGIN)
    Path("grids.toml").write_text('[set]\nlr = 0.2\n[set.SAN]\nlr = [0.3, 0.4]\n[set."mine.py:Mine"]\nweight = 5\n')

    def planned(*more):
        lines = pda("sweep", "grids.toml", *toy.task(), *SMALL, "--dry-run", *more).out.splitlines()[:-1]
        return [line.partition("image_size=16, ")[2].replace(", steps=2", "") for line in lines]

    assert planned() == ["lr=0.3", "lr=0.4", "lr=0.2, weight=5.0"]
    assert planned("--set", "lr=0.5") == ["lr=0.5", "lr=0.5, weight=5.0"]
    assert planned("--methods", "dan") == ["lr=0.2"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[set.sann]\nlr = 1", "'sann'"),
        ("[set.dan]\nentropy_weight = 1", "setting for dan"),
        ("[set.dann]\n[set.revgrad]", "two tables for one method"),
        ("methods = ['dan']\n[set.san]\nlr = 1", "not among its methods"),
        ("[set]\nlr = 1\nLR = 2", "given twice"),
        ("trials = 0", "whole number from 1"),
        ("trials = 1000000", "over the limit"),
    ],
)
def test_a_faulty_search_is_named(pda, toy, text, cause):
    Path("grids.toml").write_text(text)
    assert cause in pda("sweep", "grids.toml", *toy.task(), *SMALL, "--dry-run", code=2).err


def test_the_development_search_sets_every_trained_head_recipe():
    searched = set(load_grid("development").methods)
    assert searched == set(SEARCHED) == set(TRAINED) - {*ABLATIONS, "sieve"}
    for name in [*searched, *ABLATIONS]:
        values = recipe(find_method(name), "head", "pacs", "resnet50")
        won = {key: value for key, value in SEARCHED[ABLATIONS.get(name, name)].items() if key != "evaluations"}
        assert won.items() <= values.items() and values["evaluations"] == 10


def test_the_catalogue_lists_the_development_tasks_classes():
    for task in load_grid("development").task_list():
        entry = next(b for b in BENCHMARKS.values() if f"{task.source}:{task.target}" in b.tasks + b.other_tasks)
        classes = list(DOMAINS[task.target].table)
        assert set(choose_classes(task, classes, entry.standard_classes(classes), {})[0]) == set(entry.development)
    assert not set(BENCHMARKS["office31"].development) & set(BENCHMARKS["office31"].standard)
