"""Sieve, on generated features whose truth is known. test_real.py has the same cases on photographs."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.sieve import fit as fitting
from pda_cli.methods.base import Problem
from pda_cli.methods.sieve.constants import fitted_constants
from pda_cli.methods.sieve.evidence import Lens, gather, separability
from pda_cli.methods.sieve.fit import Graph, vote, with_caution
from pda_cli.methods.sieve.head import SieveHead
from pda_cli.methods.solvers import neighbours

WIDTH = 96


class World:
    """Classes around random means. The target is shifted as a whole, and each of its classes a little more."""

    def __init__(self, seed, classes=12, shots=20, offset=1.0, noise=1.0):
        torch.manual_seed(seed)
        self.classes, self.noise = classes, noise
        self.means = torch.randn(classes + 6, WIDTH)  # the last six are strangers
        self.moved = self.means + offset * (torch.randn(WIDTH) + 0.5 * torch.randn(classes + 6, WIDTH))
        self.labels = torch.arange(shots * classes) % classes
        self.source = self.means[self.labels] + noise * torch.randn(len(self.labels), WIDTH)

    def target(self, sizes, first=0):
        truth = first + torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        return self.moved[truth] + self.noise * torch.randn(len(truth), WIDTH), truth

    def fit(self, target, names=None):
        """The head, and the target's chances."""
        torch.manual_seed(0)
        head = SieveHead(Problem(WIDTH, self.classes, len(self.source), len(target), True, False))
        return head, head.fit(self.source, self.labels, target, names).exp()

    def source_only(self, rows):
        """The nearest source mean, after the same square root that Sieve takes."""
        source, rows = (F.normalize(side.abs().sqrt() * side.sign()) for side in (self.source, rows))
        return rows @ F.normalize(torch.stack([source[self.labels == k].mean(0) for k in range(self.classes)])).T


def accuracy(scores, truth):
    """The mean of the classes' accuracies."""
    return torch.stack([(scores.argmax(1)[truth == k] == k).float().mean() for k in truth.unique()]).mean().item()


SHAPES = {
    "one image": [1],
    "three images": [1, 1, 1],
    "one class": [60],
    "long tail": [100, 1, 1, 1, 1, 1],
    "ten a class": [10] * 4,
    "uneven": [43, 4, 4, 4, 4],
    "every class": [25] * 12,
}


@pytest.mark.parametrize("shots", [1, 20])
@pytest.mark.parametrize("sizes", SHAPES.values(), ids=SHAPES)
def test_no_shape_of_target_does_worse_than_the_source_alone(sizes, shots):
    gains = []
    for seed in range(8 if sum(sizes) > 3 else 120 if shots == 1 else 20):
        world = World(seed, shots=shots)
        target, truth = world.target(sizes)
        gains.append(accuracy(world.fit(target)[1], truth) - accuracy(world.source_only(target), truth))
    assert sum(gains) / len(gains) > -0.03


def test_adapting_pays_under_a_large_shift():
    gains = []
    for seed in range(5):
        world = World(seed, offset=2, noise=2)
        target, truth = world.target([40] * 6)
        gains.append(accuracy(world.fit(target)[1], truth) - accuracy(world.source_only(target), truth))
    assert sum(gains) / 5 > 0.05


def test_the_head_keeps_the_fits_answers_and_labels_classes_that_the_target_lacked():
    world = World(0, classes=30)
    target, _ = world.target([60])
    head, chances = world.fit(target)
    again = head(target)[1].exp()
    torch.testing.assert_close(again.max(1), chances.max(1))
    torch.testing.assert_close(again.sum(1), chances.sum(1))
    new, truth = world.target([5] * 29, first=1)
    assert accuracy(head(new)[1], truth) >= accuracy(world.source_only(new), truth) - 0.01
    torch.testing.assert_close(head(new[:1])[1], head(new)[1][:1], atol=1e-4, rtol=1e-4)


def test_strangers_are_flagged_and_a_clean_target_is_not():
    world = World(0, offset=0.5)
    (known, _), (strangers, _) = world.target([20] * 6), world.target([10] * 6, first=12)
    head, clean = world.fit(known)
    mixed = world.fit(torch.cat([known, strangers]))[1]
    assert (clean.sum(1) < 0.5).float().mean() <= 0.03 and (mixed[:120].sum(1) < 0.5).float().mean() <= 0.03
    later = head(strangers)[1].exp()
    assert (mixed[120:].sum(1) < 0.5).float().mean() > 0.8 and torch.cat([mixed[120:], later]).max() < 0.9
    assert later.sum(1).max() < head(world.target([5] * 6)[0])[1].exp().sum(1).min()


def test_a_few_strays_in_a_large_target_are_flagged():
    flags = []
    for seed in range(6):
        world = World(seed, offset=0.5, noise=0.5)
        target = torch.cat([world.target([1] * 3, first=12)[0], world.target([50] * 6)[0]])
        flags.append((world.fit(target)[1].sum(1) < 0.5).float())
    strays, rest = torch.stack(flags).split([3, 300], 1)
    assert strays.mean() > 0.6 and rest.mean() < 0.01


def test_votes_do_not_share_one_class_out_with_its_look_alike():
    world, c = World(0, offset=0.3), fitted_constants()
    world.source[world.labels == 1] += world.means[0] + 0.5 * torch.randn(WIDTH) - world.means[1]
    target, truth = world.target([60])
    lens = Lens([WIDTH], 12, WIDTH)
    lens.fit(world.source, world.labels, target, None)
    found = gather(lens, world.source, world.labels, target)
    voted = vote(found, c)
    splits = [voted._replace(logits=50.0 * F.one_hot(torch.arange(first, first + 60) % 2, 12)) for first in (0, 1)]
    one, other = (with_caution(found, split, c).logits for split in splits)
    assert accuracy(one, truth) > 0.8 and torch.allclose(one, other, atol=1e-4)


def test_classes_that_overlap_get_low_confidence_and_no_flags():
    world = World(0, classes=3, shots=60, offset=0, noise=9)
    target, truth = world.target([80] * 3)
    chances = world.fit(target)[1]
    assert abs(chances.amax(1).mean() - accuracy(chances, truth)) < 0.15
    assert (chances.sum(1) < 0.5).float().mean() <= 0.03


def test_names_count_only_if_they_label_the_source():
    world = World(0, shots=2, offset=1, noise=2.5)
    target, truth = world.target([3] * 12)
    names = F.normalize(world.means[:12] + 2 * torch.randn(12, WIDTH))
    without = world.fit(target)[1]
    for useless in (names.roll(1, 0), F.normalize(torch.randn(12, WIDTH))):
        assert abs(accuracy(world.fit(target, useless)[1], truth) - accuracy(without, truth)) <= 0.03
    assert accuracy(world.fit(target, F.normalize(world.means[:12]))[1], truth) > accuracy(without, truth) + 0.1


@given(
    st.integers(0, 999),
    st.integers(1, 3),
    st.lists(st.integers(1, 9), min_size=1, max_size=2),
    st.sampled_from([0.0, 1.0, 1e6]),
    st.sampled_from([0.0, 1.0]),
)
def test_any_small_task_gets_chances(seed, shots, sizes, target_scale, source_scale):
    world = World(seed, classes=2, shots=shots)
    world.source *= source_scale
    head, chances = world.fit(target_scale * world.target(sizes)[0])
    for found in (chances, head(world.target([2])[0])[1].exp()):
        assert found.isfinite().all() and (found.sum(1) < 1 + 1e-5).all()


def test_separability_leaves_each_image_out():
    torch.manual_seed(0)
    labels = torch.arange(12) % 3
    points = torch.randn(3, 4)[labels] + torch.randn(12, 4)

    def means(keep):
        return torch.stack([points[keep & (labels == k)].mean(0) for k in range(3)])

    right = [(means(torch.arange(12) != i) - points[i]).norm(dim=1).argmin() == labels[i] for i in range(12)]
    expected = (12 * (sum(right) / 4 - 1) / 2 + 5 * 0.8) / 17
    assert separability(points, labels, means(labels >= 0), torch.full((3,), 4.0)) == pytest.approx(expected)


def test_smoothing_is_the_weighted_mean_with_the_neighbours():
    torch.manual_seed(0)
    graph, rows = Graph(torch.randint(6, (6, 2)), torch.rand(6, 2)), torch.randn(6, 3)
    links = torch.zeros(6, 6).scatter_add(1, graph.nearest, graph.weights)
    expected = (2 * rows + links @ rows) / (2 + links.sum(1, keepdim=True))
    torch.testing.assert_close(graph.smooth(rows, torch.tensor(2.0), steps=1), expected)


def test_refitting_reaches_every_constant():
    world = World(0, offset=2, noise=2)
    (target, truth), (new, new_truth) = world.target([20, 9, 2]), world.target([2] * 12)
    lens = Lens([WIDTH], 12, 32)
    lens.fit(world.source, world.labels, target, F.normalize(world.means[:12] + 4 * torch.randn(12, WIDTH)))
    task = fitting.suite.Task("", "", "", ["name"] * 12, [], [], [])
    case = fitting.Case(task, gather(lens, world.source, world.labels, target), truth, lens(new), new_truth)
    free = fitting.start()
    assert {k: v.shape for k, v in free.items()} == {k: v.shape for k, v in fitted_constants().items()}
    before = fitting.label_loss(case, fitting.values(free))
    fitting.fit_labels(free, [case] * 4, steps=2)
    fitting.fit_doubt(free, [case] * 24, steps=1)
    assert fitting.label_loss(case, fitting.values(free)) < before
    assert [name for name, value in fitting.start().items() if torch.equal(value, free[name])] == []


def test_no_n_by_n_matrix_is_built(monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            out = function(*arguments, **(options or {}))
            self.size = max(self.size, out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    monkeypatch.setattr(neighbours, "BLOCK", 50_000)
    world = World(0)
    target, _ = world.target([500] * 4)
    with Largest() as largest:
        world.fit(target)
    assert largest.size < 2000 * 200


def test_a_fit_that_memory_cannot_hold_is_refused(pda, toy, monkeypatch):
    monkeypatch.setattr("pda_cli.methods.sieve.method.PAIR_BYTES", 2**40)
    assert "memory for 36 images and 5 classes" in pda(*toy.train("sieve"), code=1).err
