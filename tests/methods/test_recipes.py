"""Recipes against the authors' code, and settings that have no effect."""

import pytest
import torch
from helpers import TRAINED, small_batch, small_method

from pda_cli.data.splits import Task
from pda_cli.engine.planning import identity
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.planning.request import Request
from pda_cli.methods.lookup.recipes import recipe
from pda_cli.methods.lookup.registry import Entry, find_method
from pda_cli.methods.san import San, SanSettings


def full(method, benchmark, classes=31):
    entry = find_method(method)
    return recipe(entry, "full", benchmark, "resnet50") | entry.cls.recipe_for(classes, False)


@pytest.mark.parametrize(
    ("method", "benchmark", "classes", "theirs"),
    [
        ("source-only", "office31", 31, {"lr": 0.001, "bottleneck": 0, "steps": 2500, "train_crop": "resized"}),
        ("revgrad", "officehome", 65, {"lr": 0.002, "weight_decay": 0.001, "discriminator_norm": True}),
        ("safn", "office31", 31, {"lr": 0.001, "entropy_weight": 0.1, "nesterov": False}),
        ("safn", "visda2017", 12, {"lr": 0.001, "entropy_weight": 0, "norm_stride": 0.3}),
        ("iwan", "office31", 31, {"lr": 0.0003, "bottleneck_norm": True, "weight_decay": 0.001}),
        ("iwan", "officehome", 65, {"lr": 0.001}),
        ("pada", "officehome", 65, {"lr": 0.003, "reversal": 0.5, "train_crop": "resized", "layer_init": "normal"}),
        ("ba3us", "imagenet-caltech", 1000, {"lr": 0.01, "steps": 40000, "separate_passes": True}),
        ("ar", "imagenet-caltech", 256, {"lr": 0.007, "radius": 20, "bottleneck": 1024, "weight_decay": 0.001}),
        ("arpm", "imagenet-caltech", 1000, {"lr": 0.01, "bottleneck": 4096, "radius": 20.7}),
        ("arpm", "office31", 31, {"lr": 0.005, "bottleneck": 256, "radius": 12.2, "separate_passes": True}),
        ("jumbot", "office31", 31, {"lr": 0.001, "weight_decay": 0.001}),
        ("etn", "visda2017", 12, {"lr": 0.001, "steps": 20000}),  # a benchmark's keys never replace a method's own
    ],
)
def test_full_recipes_have_the_authors_values(method, benchmark, classes, theirs):
    assert {key: full(method, benchmark, classes)[key] for key in theirs} == theirs


def test_shot_adapts_for_fifteen_epochs():
    stages = small_method("shot", **full("shot", "office31") | {"batch_size": 8}).stages()
    assert [stage.steps for stage in stages] == [100 * 4, 15 * 3]  # of 30 and 20 images


def test_safns_backbone_has_no_momentum():
    method = small_method("safn", backbone=torch.nn.Linear(7, 7), **full("safn", "office31"))
    groups = method.build_optimiser(method.parameter_groups()).param_groups
    assert [(group["lr"], group["momentum"]) for group in groups[:2]] == [(0.001, 0), (0.001, 0.9)]


def test_a_kept_classifier_learns_at_the_backbones_rate():
    values = full("san", "imagenet-caltech") | {"bottleneck": 0}
    method = small_method("san", backbone=torch.nn.Linear(7, 7), **values)
    rates = {p: group["lr"] for group in method.parameter_groups() for p in group["params"]}
    assert {round(rates[p], 6) for p in method.network.parameters()} == {0.0003}
    assert {rates[p] for p in method.discriminators.parameters()} == {0.003}


def test_sans_and_padas_layers_start_as_theirs_do():
    san, pada = (small_method(name, width=300, **full(name, "office31")) for name in ("san", "pada"))
    layers = [san.network.head.encoder[1], san.network.head.classifier, *san.discriminators.hidden]
    layers += [san.discriminators.last, pada.discriminator[0], pada.discriminator[-1]]
    spreads = [layer.weight.std().item() for layer in layers]
    assert spreads == pytest.approx([0.005, 0.01, 0.01, 0.01, 0.3, 0.01, 0.3], rel=0.1)
    assert not any(layer.bias.any() for layer in layers)


def test_separate_passes_normalise_each_domain_by_itself():
    method = small_method("ba3us", backbone=torch.nn.BatchNorm1d(7), separate_passes=True).train()
    both, source, target = method.outputs(small_batch())
    assert source.features.mean(0).abs().max() < 1e-9 and both.features[8:].equal(target.features)


def test_a_transformer_is_tuned_with_adamw_unless_sgd_is_asked_for():
    entry = find_method("san")
    usual, sgd = (recipe(entry, "full", "office31", "any", True, optimizer) for optimizer in (None, "sgd"))
    assert usual["optimizer"] == "adamw" and usual["lr"] * usual["backbone_lr"] < 2e-5 and usual["lr_warmup"]
    assert sgd["lr"] == 0.003


@pytest.mark.parametrize(
    ("method", "tune", "setting"),
    [
        ("san-entropy", "head", "entropy_weight=0.7"),
        ("san-selective", "full", "sharpness=2"),
        ("dan", "full", "extra_lr=3"),
    ]
    + [("sieve", "head", pair) for pair in ("lr=0.5", "momentum=0.1", "pseudo_weight=3", "bottleneck=7")]
    + [("san", "head", pair) for pair in ("backbone_lr=1", "flip=false", "train_crop=resized")],
)
def test_a_setting_with_no_effect_makes_no_new_run(pda, toy, method, tune, setting):
    plain, again = (
        pda(*toy.train(method, tune=tune, steps=2)),
        pda(*toy.train(method, "--set", setting, tune=tune, steps=2)),
    )
    assert again.json == plain.json and setting.partition("=")[0] in again.err


@pytest.mark.parametrize("method", TRAINED)
def test_methods_ignore_only_settings_that_they_have(method):
    cls = find_method(method).cls
    assert set().union(*cls.ignores.values(), cls.adapting_settings or ()) <= cls.settings_type().model_fields.keys()


def test_a_new_setting_at_its_default_moves_no_id(toy):
    class Later(SanSettings):
        new: float = 0.0

    plan = Planner("cpu").plan(Request("san", Task(str(toy.source), str(toy.target)), "small-cnn"))
    values = plan.settings.model_dump()
    assert identity.identity(plan.record, Later(**values), plan.target_names) == plan.id
    assert identity.identity(plan.record, Later(**values, new=1), plan.target_names) != plan.id
    assert identity.code_version(Entry("san", San), {}) == identity.code_version(Entry("san", San), {"radius": 0})
