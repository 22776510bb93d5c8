"""Solvers, kernels and the optimiser against independent references, and on degenerate input."""

import copy
import os
import subprocess
import sys

import numpy as np
import ot
import pytest
import torch
import torch.nn.functional as F
from helpers import TRAINED, small_batch, small_method
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.decomposition import PCA

from pda_cli.engine.device import Device
from pda_cli.engine.feeding.augment import Augment
from pda_cli.engine.feeding.sampling import Sampler
from pda_cli.engine.training import criteria
from pda_cli.engine.training.optimiser import Optimiser
from pda_cli.methods import losses
from pda_cli.methods.arpm import pca_classifier, remember
from pda_cli.methods.shot import centroid_labels
from pda_cli.methods.solvers import neighbours
from pda_cli.methods.solvers.reweighting import critic_scores, solve_weights
from pda_cli.methods.solvers.transport import partial_plan, unbalanced_plan
from pda_cli.models.discriminators import ClassDiscriminators
from pda_cli.models.layers import Dropout, DroppingLinear
from pda_cli.runs.record import View

CPU = Device(torch.device("cpu"))


def optimiser_of(method, device=CPU):
    return Optimiser(method, [group for group in method.parameter_groups() if group["params"]], device)


seeds = st.integers(0, 10**6)


@given(seeds, st.integers(2, 9), st.lists(st.integers(1, 6), max_size=2), st.integers(2, 12))
def test_routed_and_static_kernels_agree(seed, classes, hidden, rows):
    torch.manual_seed(seed)
    static = ClassDiscriminators(classes, 5, hidden, routed=False, threshold=0).double().eval()
    routed = copy.deepcopy(static)
    routed.routed = True
    features = torch.randn(rows, 5, dtype=torch.float64, requires_grad=True)
    weights = (torch.rand(rows, classes) * (torch.rand(rows, classes) < 0.4)).double()
    weights[0, 0] = 1
    domains = losses.domain_labels(features, rows // 2)
    results = []
    for bank in (static, routed):
        features.grad = None
        loss = bank(features, weights, domains)
        loss.backward()
        results.append([loss, features.grad, bank.last.weight.grad, *(layer.bias.grad for layer in bank.hidden)])
    torch.testing.assert_close(*results)
    for dense, sparse in zip(static.hidden, routed.hidden, strict=True):
        torch.testing.assert_close(sparse.weight.grad, dense.weight.grad)


@pytest.mark.parametrize("nesterov", [True, False])
def test_idle_discriminators_catch_up_with_plain_sgd(nesterov):
    settings = {"weight_decay": 0.05, "lr": 0.1, "extra_lr": 2, "nesterov": nesterov, "threshold": 0}
    lazy, plain = small_method("san", static=False, **settings), small_method("san", **settings)
    ours = optimiser_of(lazy)
    theirs = torch.optim.SGD(plain.discriminators.parameters(), 1, momentum=0.9, weight_decay=0.05, nesterov=nesterov)
    for step in range(30):
        features, weights = torch.randn(6, 6).double(), torch.zeros(6, 5).double()
        weights[:, torch.randint(4, (2,))] = 1  # the fifth is never used
        domains = losses.domain_labels(features, 3)
        ours.schedule(step, 30)
        ours.step(lazy.discriminators(features, weights, domains))
        theirs.param_groups[0]["lr"] = 0.2 * (1 + 10 * step / 30) ** -0.75
        theirs.zero_grad()
        plain.discriminators(features, weights, domains).backward()
        theirs.step()
    assert not torch.allclose(lazy.discriminators.hidden[0].weight[4], plain.discriminators.hidden[0].weight[4])
    optimiser_of(lazy)  # a new stage settles what is owed
    torch.testing.assert_close(lazy.discriminators.state_dict(), plain.discriminators.state_dict())


def test_float16_scaling_skips_an_overflow_and_changes_no_good_step():
    scaled, plain = (small_method("source-only", backbone=torch.nn.Identity()).float() for _ in range(2))
    batch = small_batch(n_target=0)
    batch = batch._replace(inputs=batch.inputs.float())
    optimiser = optimiser_of(scaled, Device(torch.device("cpu"), "float16"))
    optimiser.step(scaled.losses(batch)["source"] * float("inf"))
    assert optimiser.scaler.get_scale() == 2**11
    optimiser.step(scaled.losses(batch)["source"])
    optimiser_of(plain).step(plain.losses(batch)["source"])
    torch.testing.assert_close(scaled.state_dict(), plain.state_dict())


@pytest.mark.parametrize("scale", [0, 1e4], ids=["identical features", "saturated logits"])
@pytest.mark.parametrize("name", [name for name in TRAINED if name != "sieve"])
def test_losses_stay_finite(name, scale):
    method = small_method(name).float()
    batch = small_batch(n_target=0 if name == "source-only" else 8, n_source=0 if name == "shot" else 8)
    total = sum(
        method.losses(batch._replace(inputs=scale * batch.inputs.float(), progress=batch.progress.float())).values()
    )
    total.backward()
    assert total.isfinite()
    assert all(p.grad.isfinite().all() for p in method.parameters() if p.grad is not None)


@given(seeds, st.floats(0.05, 1))
def test_partial_plan_moves_its_mass_within_the_marginals(seed, mass):
    cost = 5 * np.random.default_rng(seed).random((7, 9))
    plan = partial_plan(cost, 0.5, mass)
    assert plan.sum() == pytest.approx(mass)
    assert (plan.sum(1) - 1 / 7).clip(0).sum() < 0.01 * mass and plan.sum(0).max() < 1 / 9 + 1e-9


def test_plans_match_pot_where_the_marginals_bind_and_survive_huge_costs():
    cost, uniform = 8 * np.random.default_rng(0).random((12, 12)), ot.unif(12)
    expected = ot.partial.entropic_partial_wasserstein(uniform, uniform, cost, 0.5, m=0.8)
    assert np.abs(partial_plan(cost, 0.5, 0.8) - expected).sum() < 0.03 * 0.8
    assert unbalanced_plan(cost + 1000, 0.01, 0.06).sum() < 1e-12
    assert partial_plan(1000 * cost, 0.5, 0.3).sum() == pytest.approx(0.3)


@pytest.mark.parametrize("rho", [0.2, 1, 5])
def test_reweighting_matches_a_general_solver(rho):
    scores = np.random.default_rng(0).normal(size=20)
    limits = [
        {"type": "eq", "fun": lambda w: w.sum() - 20},
        {"type": "ineq", "fun": lambda w: rho * 20 - ((w - 1) ** 2).sum()},
    ]
    best = minimize(lambda w: w @ scores, np.ones(20), bounds=[(0, None)] * 20, constraints=limits, tol=1e-10).x
    np.testing.assert_allclose(solve_weights(torch.tensor(scores), rho), best, atol=2e-3)
    assert solve_weights(torch.zeros(4), rho).tolist() == [1] * 4


def test_critic_scores_source_outliers_highest():
    torch.manual_seed(0)
    source, target = torch.cat([torch.randn(50, 4), torch.randn(50, 4) + 4]), torch.randn(60, 4)
    weights = solve_weights(critic_scores(source, target, [16], 200, 32), 1)
    assert weights[:50].sum() > 95


def test_pca_classifier_matches_scikit_learn():
    torch.manual_seed(0)
    source, target = torch.randn(40, 6).double(), (torch.randn(50, 6) * torch.arange(1, 7)).double()
    labels = torch.arange(40) % 3
    pca = PCA(3).fit(target.numpy())
    strongest = pca.transform(source.numpy()).argmax(1)
    expected = np.stack([pca.components_[strongest[labels.numpy() == k]].mean(0) for k in range(3)])
    torch.testing.assert_close(pca_classifier(source, labels, target, 3), torch.tensor(expected))


def test_shot_drops_rare_classes_unless_all_are_rare():
    truth = torch.tensor([0] * 12 + [1] * 12)
    embedding, logits = 5 * F.one_hot(truth, 3).float(), 9 * F.one_hot(truth, 3).float()
    logits[0] = torch.tensor([0, 0, 9])
    assert centroid_labels(embedding, logits, 10).tolist() == truth.tolist()
    assert centroid_labels(embedding[10:14], logits[10:14], 10).tolist() == [0, 0, 1, 1]


def test_neighbours_do_not_depend_on_the_block_size(monkeypatch):
    points = F.normalize(torch.randn(30, 4), dim=1)
    monkeypatch.setattr(neighbours, "BLOCK", 100)
    assert torch.equal(neighbours.nearest_others(points, 3), torch.cdist(points, points).argsort(1)[:, 1:4])


def test_the_search_by_cells_finds_nearly_all_neighbours(monkeypatch):
    torch.manual_seed(0)
    points = F.normalize(torch.randn(60, 24)[torch.arange(3000) ** 2 % 60] + 0.5 * torch.randn(3000, 24))
    points[:200] = points[0]  # copies leave cells empty
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 100)
    (cosines, index), exact = neighbours.nearest_within(points, 9), neighbours.nearest_rows(points, points, 9)[0]
    assert cosines.isclose(exact, atol=1e-5).float().mean() > 0.98
    torch.testing.assert_close(torch.einsum("nd,nkd->nk", points, points[index]), cosines)


def test_snd_and_dev_match_their_definitions():
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(4), 9)
    unit = p / np.linalg.norm(p, axis=1, keepdims=True)
    densities = [np.exp(np.delete(unit @ unit[i], i) / 0.05) for i in range(9)]
    expected = np.mean([-np.sum(d / d.sum() * np.log(d / d.sum())) for d in densities])
    assert criteria.snd(torch.tensor(p)) == pytest.approx(expected)
    w, e = rng.gamma(2, size=50), rng.integers(2, size=50)
    eta = -np.cov(w * e, w)[0, 1] / np.var(w, ddof=1)
    assert criteria.dev_risk(w, e) == pytest.approx(np.mean(w * e) + eta * (np.mean(w) - 1))
    assert criteria.dev_risk(np.ones(50), e) == e.mean()


def test_density_ratio_is_high_where_the_target_is():
    here, there = torch.eye(2)
    ratio = criteria.density_ratio(torch.stack([here, there] * 200), torch.stack([here] * 50), torch.eye(2))
    assert ratio[0] == pytest.approx(2, rel=0.1) and ratio[1] < 0.2


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.75])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    out = Dropout(rate)(torch.ones(333, 777))
    assert (out == 0).float().mean() == pytest.approx(rate, abs=0.006)
    assert out.mean() == pytest.approx(1, abs=0.01)


@given(seeds, st.integers(1, 40), st.integers(2, 25))
def test_sampler_shows_each_image_once_an_epoch_from_any_step(seed, count, size):
    sampler = Sampler(count, size, [seed])
    seen = np.concatenate([sampler(step) for step in range(count)])
    assert (np.sort(seen.reshape(size, count)) == np.arange(count)).all()
    assert Sampler(count, size, [seed])(count - 1).tolist() == seen[-size:].tolist()


def test_balanced_sampler_evens_the_classes():
    labels = np.array([0] * 50 + [1] * 3 + [2])
    sampler = Sampler(len(labels), 9, [0], labels)
    assert all(np.bincount(labels[sampler(step)]).tolist() == [3, 3, 3] for step in range(20))


def test_augmentation_gives_every_crop_and_flip_of_the_chosen_image():
    torch.manual_seed(0)
    mean, std = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0.5, 0.6, 0.7])
    view = View.model_construct(image_size=4, mean=mean.tolist(), std=std.tolist())
    augment = Augment(view, torch.device("cpu"), flip=True)
    pixels = torch.randint(256, (3, 6, 6, 3), dtype=torch.uint8)
    whole = ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)
    crops = [whole[2, :, top : top + 4, left : left + 4] for top in range(3) for left in range(3)]
    options = torch.stack(crops + [crop.flip(2) for crop in crops])
    errors = (augment.random(pixels, torch.full((300,), 2))[:, None] - options).abs().amax((2, 3, 4))
    assert errors.min(1).values.max() < 1e-5
    assert len(errors.argmin(1).unique()) == 18
    torch.testing.assert_close(augment.centre(pixels), whole[:, :, 1:5, 1:5])


def test_one_mask_for_a_batch_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    layer, x = DroppingLinear(8, 3, 0.25), torch.rand(2, 8)
    layer(x).sum().backward()
    assert (layer.weight.grad == 0).all(0).sum() == 2
    mean = torch.stack([layer(x) for _ in range(2000)]).mean(0)
    assert torch.allclose(mean, layer.eval()(x), atol=0.02)


def test_the_dropping_layer_in_bfloat16_gives_nearly_the_same_float32_gradient():
    layer, x, gradients = DroppingLinear(600, 16, 0.5), torch.randn(8, 600), []
    for layer.dtype in (torch.float32, torch.bfloat16):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(layer(x).square().sum(), layer.weight)[0])
    assert gradients[1].dtype == torch.float32
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.01 * gradients[0].norm()


def test_mmd_of_one_distribution_is_zero_and_does_not_shrink_the_features():
    torch.manual_seed(0)
    scale = torch.ones((), requires_grad=True)
    value = torch.stack([losses.mmd(rows @ rows.T, 8) for rows in scale * torch.randn(500, 20, 16)]).mean()
    assert abs(value) < 0.02 and abs(torch.autograd.grad(value, scale)[0]) < 0.02


def test_quick_products_round_nothing_and_leave_no_setting_behind():
    script = """
import torch
from pda_cli.methods.solvers.products import quick_products
a, before = torch.randn(256, 256), torch.backends.mkldnn.matmul.fp32_precision
with quick_products():
    assert (a @ a - a.double() @ a.double()).abs().max() < 1e-3
assert torch.backends.mkldnn.matmul.fp32_precision == before
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "ALL"}, check=True)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_arpm_remembers_the_last_row_of_an_image_that_a_batch_holds_twice(place):
    torch.manual_seed(0)
    index, rows, expected = torch.randint(20, (200,)), torch.randn(200, 2048), torch.zeros(30, 2048)
    for image, row in zip(index, rows, strict=True):
        expected[image] = row
    remember(store := torch.zeros(30, 2048, device=place), index.to(place), rows.to(place))
    assert torch.equal(store.cpu(), expected)
