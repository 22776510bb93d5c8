"""On a partial shift that source-only gets partly wrong, each method does what its paper says that it does."""

from functools import cache

import pytest
import torch

from benchmarks.sieve import score
from pda_cli.methods.losses import entropy, mmd

CLASSES, SHARED, WIDTH = 12, 4, 32


@cache
def task():
    torch.manual_seed(0)
    means, labels, truth = torch.randn(CLASSES, WIDTH), torch.arange(360) % CLASSES, torch.arange(160) % SHARED
    source = means[labels] + 0.6 * torch.randn(len(labels), WIDTH)
    # The whole target leans towards classes that it lacks.
    target = 0.7 * means[truth] + 0.5 * means[SHARED : SHARED + 3].sum(0) + 0.6 * torch.randn(len(truth), WIDTH)
    return source, labels, target, truth


@cache
def trained(name):
    """The method, and its network's outputs on each domain."""
    source, labels, target, _ = task()
    settings = {"steps": 300, "bottleneck": 32, "dropout": 0.1, "lr": 0.01}  # one rate, so that only the losses differ
    method = score.trained(name, source, labels, target, [WIDTH], **settings).eval()
    with torch.no_grad():
        return method, *(method.network(method.network.standardise(rows)) for rows in (source, target))


def accuracy(name):
    return 100 * (trained(name)[2].logits.argmax(1) == task()[3]).float().mean()


def gap(name):
    _, source, target = trained(name)
    rows = torch.cat([source.embedding, target.embedding])
    return mmd(rows @ rows.T, len(source.embedding))


def test_the_shift_is_hard():
    assert 50 < accuracy("source-only") < 93


@pytest.mark.parametrize("name", ["san", "pada", "iwan", "etn", "ba3us", "shot", "jumbot", "mpot", "ar", "arpm"])
def test_partial_methods_beat_source_only(name):
    assert accuracy(name) > accuracy("source-only") + 3


@pytest.mark.parametrize("name", ["dan", "revgrad", "rtn"])
def test_whole_domain_methods_bring_the_domains_closer(name):
    assert gap(name) < 0.9 * gap("source-only")


def test_adda_moves_the_target_towards_the_frozen_source():
    method, _, target = trained("adda")
    with torch.no_grad():
        source, before = (method.source_network(method.network.standardise(task()[side])) for side in (0, 2))
    distances = [(rows.embedding.mean(0) - source.embedding.mean(0)).norm() for rows in (target, before)]
    assert distances[0] < 0.9 * distances[1]


@pytest.mark.parametrize("name", ["san", "san-entropy", "pada", "ba3us"])
def test_class_weights_favour_the_shared_classes(name):
    weights = trained(name)[0].class_weights()
    assert weights[:SHARED].min() > weights[SHARED:].max()


@pytest.mark.parametrize("name", ["iwan", "etn", "ar", "arpm"])
def test_image_weights_favour_the_shared_classes(name):
    method, source, _ = trained(name)
    with torch.no_grad():
        if name == "iwan":
            weights = (-method.watcher(source.embedding)).sigmoid()
        elif name == "etn":
            weights = CLASSES / (CLASSES + method.auxiliary(source.embedding).exp().sum(1))
        else:
            weights = method.source_weights
    shared = task()[1] < SHARED
    assert weights[shared].mean() > 1.5 * weights[~shared].mean()


def test_entropy_terms_make_the_target_surer():
    doubt = {
        name: entropy(trained(name)[2].logits).mean() for name in ("san", "san-entropy", "san-selective", "revgrad")
    }
    assert doubt["san"] < doubt["san-entropy"] and doubt["san-selective"] < doubt["revgrad"]


def test_safn_lengthens_the_targets_embeddings():
    source, labels, target, _ = task()
    networks = [score.train("safn", source, labels, target, [WIDTH], steps=100, norm_weight=w) for w in (0.05, 0)]
    longer, plain = (network.eval()(network.standardise(target)).embedding.norm(dim=1).mean() for network in networks)
    assert longer > 1.05 * plain
