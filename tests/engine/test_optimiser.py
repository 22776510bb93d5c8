"""Optimisers, schedules, crops and logs."""

import copy
import math
from pathlib import Path

import pytest
import torch
from helpers import record, small_batch, small_method
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

from pda_cli.engine.device import Device
from pda_cli.engine.feeding.augment import random_boxes, resized_crops
from pda_cli.engine.training.optimiser import Optimiser, lr_factor
from pda_cli.methods.settings import Settings
from pda_cli.methods.solvers.optimisers import named_optimiser
from pda_cli.models.layers import DroppingLinear


@pytest.mark.parametrize(
    ("schedule", "middle", "late"),
    [
        ("inverse", 6**-0.75, 8.5**-0.75),
        ("cosine", 0.5, (1 - math.sqrt(0.5)) / 2),
        ("linear", 0.5, 0.25),
        ("constant", 1, 1),
    ],
)
def test_schedules(schedule, middle, late):
    plain, warmed = Settings(lr_schedule=schedule), Settings(lr_schedule=schedule, lr_warmup=0.1)
    assert [lr_factor(step, 100, plain) for step in (0, 50, 75)] == pytest.approx([1, middle, late])
    rise = [lr_factor(step, 100, warmed) / lr_factor(step, 100, plain) for step in (0, 4, 9, 50)]
    assert rise == pytest.approx([0.1, 0.5, 1, 1])


def test_adamw_steps_as_torchs_does_with_each_groups_rate():
    settings = {"optimizer": "adamw", "lr_schedule": "constant", "weight_decay": 0.5, "extra_lr": 3, "backbone_lr": 0.2}
    torch.manual_seed(0)
    state = torch.nn.Linear(7, 7).state_dict()
    ours, theirs = (small_method("revgrad", backbone=torch.nn.Linear(7, 7), **settings) for _ in range(2))
    for method in (ours, theirs):
        method.network.backbone.load_state_dict(state)
    rates = {"network.backbone": 0.002, "network.head": 0.01, "discriminator": 0.03}
    plain = torch.optim.AdamW(
        {"params": [p], "lr": rate, "weight_decay": 0.5 * name.endswith("weight")}
        for name, p in theirs.named_parameters()
        for prefix, rate in rates.items()
        if name.startswith(prefix)
    )
    optimiser = Optimiser(ours, ours.parameter_groups(), Device(torch.device("cpu")))
    for step in range(3):
        optimiser.schedule(step, 3)
        optimiser.step(sum(ours.losses(small_batch()).values()))
        plain.zero_grad()
        sum(theirs.losses(small_batch()).values()).backward()
        plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("chosen", [{}, {"momentum": 0}, {"nesterov": False}, {"optimizer": "adamw"}])
def test_a_step_is_torchs_however_the_weights_are_stored(chosen):
    torch.manual_seed(0)
    settings, ours = Settings(**chosen), torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), DroppingLinear(6, 5, 0.5))
    theirs, x = copy.deepcopy(ours), torch.randn(2, 3, 8, 8)
    ours.to(memory_format=torch.channels_last)[1].store_by_columns()
    inner = named_optimiser([{"params": list(ours[0].parameters())}], settings)
    inner.add_param_group({"params": [ours[1].weight]})
    groups = [{"params": [theirs[0].weight, theirs[1].weight]}, {"params": [theirs[0].bias]}]
    if settings.optimizer == "sgd":
        plain = torch.optim.SGD(groups, **inner.defaults | {"fused": False})
    else:
        plain = torch.optim.AdamW(
            [groups[0], groups[1] | {"weight_decay": 0}], settings.lr, weight_decay=settings.weight_decay
        )
    for step in range(3):
        for model, optimiser in ((ours, inner), (theirs, plain)):
            scaler = torch.amp.GradScaler("cpu", enabled=model is ours)
            torch.manual_seed(step)
            optimiser.zero_grad()
            scaler.scale(model[1](model[0](x).reshape(-1, 6)).square().mean()).backward()
            scaler.step(optimiser)
    assert ours[1].weight.stride() == (1, 5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("tune", ["head", "full"])
def test_adamw_alone_is_enough_to_learn(pda, toy, tune):
    trained = pda(*toy.train("san", "--set", "optimizer=AdamW", tune=tune, steps=40)).json
    assert trained["accuracy"] > 90 and trained["overrides"].keys() == {"optimizer", "steps", "batch_size"} | (
        {"image_size"} if tune == "head" else set()
    )
    assert record(trained["run_dir"])["settings"]["lr"] <= 0.003


@given(st.integers(0, 10**6))
def test_a_resized_crop_is_torchvisions(seed):
    torch.manual_seed(seed)
    pixels, boxes = torch.randint(256, (3, 16, 16, 3), dtype=torch.uint8), random_boxes(3, 16, torch.device("cpu"))
    for image, crop, (left, top, width, height) in zip(
        pixels, resized_crops(pixels, boxes, 14), boxes.int().tolist(), strict=True
    ):
        assert left + width <= 16 and top + height <= 16
        expected = v2.functional.resized_crop(
            image.permute(2, 0, 1).float(), top, left, height, width, [14, 14], antialias=False
        )
        assert (crop.permute(2, 0, 1) - expected).abs().max() < 0.51


def test_boxes_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    ours, image = random_boxes(4000, 256, torch.device("cpu")), torch.zeros(1, 256, 256)
    draws = [v2.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(4000)]
    theirs, levels = torch.tensor(draws).float()[:, [1, 0, 3, 2]], torch.tensor([0.05, 0.5, 0.95])
    assert (ours.quantile(levels, 0) - theirs.quantile(levels, 0)).abs().max() < 7


def test_tensorboard_shows_each_step_once_and_changes_no_run(pda, toy):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def scalars(run_dir, tag):
        return [(event.step, event.value) for event in EventAccumulator(f"{run_dir}/tensorboard").Reload().Scalars(tag)]

    command = toy.train("san", "--set", "evaluations=2", steps=40)
    logged, plain = pda(*command, "--log", "tensorboard").json, pda(*command, "--runs", "plain").json
    assert logged["run_id"] == plain["run_id"] and not Path(plain["run_dir"], "tensorboard").exists()
    assert [step for step, _ in scalars(logged["run_dir"], "losses/domain")] == [1, 20, 40]
    assert scalars(logged["run_dir"], "evaluation/accuracy")[-1] == (40, pytest.approx(logged["accuracy"]))
    pda(*command, "--runs", "plain", "--log", "tensorboard")  # a finished run is written out
    assert scalars(plain["run_dir"], "losses/source") == scalars(logged["run_dir"], "losses/source")
    assert "nearest is 'tensorboard'" in pda(*command, "--log", "wandb", code=2).err


@pytest.mark.parametrize("static", [True, False])
def test_a_clipped_step_has_that_length(static):
    method = small_method("san", static, clip=0.01, lr=1.0, momentum=0.0, weight_decay=0.0)
    before = torch.nn.utils.parameters_to_vector(method.parameters())
    optimiser = Optimiser(method, method.parameter_groups(), Device(torch.device("cpu")))
    optimiser.step(1e6 * sum(method.losses(small_batch()).values()))
    assert (torch.nn.utils.parameters_to_vector(method.parameters()) - before).norm().item() == pytest.approx(0.01)
