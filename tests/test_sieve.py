"""Sieve's closed-form fit, on generated features whose truth is known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pda_cli.methods.sieve_fit import FitSettings
from torch.utils._python_dispatch import TorchDispatchMode

from pda_cli.methods import neighbours, sieve_fit


def domains(seed, sizes, classes=12, offset=1.0):
    """Signed features. The target has `sizes[k]` images of class k, all shifted one way."""
    torch.manual_seed(seed)
    means, labels = torch.randn(classes, 40), torch.arange(20 * classes) % classes
    truth = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    source = means[labels] + torch.randn(len(labels), 40)
    return source, labels, means[truth] + torch.randn(len(truth), 40) + offset * torch.randn(40), truth


def fitted(source, labels, target, **settings):
    mean, axes = sieve_fit.principal_axes([source, target], 40)
    source, target = (sieve_fit.project(side, mean, axes) for side in (source, target))
    return sieve_fit.fit(source, labels, target, int(labels.max()) + 1, FitSettings(**settings))


@pytest.mark.parametrize("sizes", [[60], [30] * 3, [120, 40, 20, 10], [25] * 12], ids=["one", "few", "uneven", "all"])
def test_it_finds_the_classes_and_their_shares(sizes):
    source, labels, target, truth = domains(0, sizes)
    found = fitted(source, labels, target)
    guesses = found.probabilities.argmax(1)
    assert (guesses == truth).float().mean() > 0.95
    assert guesses.unique().tolist() == list(range(len(sizes)))
    assert (found.log_prior[len(sizes) :] < found.log_prior[: len(sizes)].min()).all()
    assert len(sizes) < 12 or found.log_prior.abs().max() < 0.2  # with every class there, it favours none


def test_adapting_beats_the_first_round_under_a_large_shift():
    gains = []
    for seed in range(5):
        source, labels, target, truth = domains(seed, [40] * 6, offset=2)
        plain = {"rounds": 1, "share_prior": 0, "fit_prior": 0, "smoothing": 0}
        right = [
            (fitted(source, labels, target, **settings).probabilities.argmax(1) == truth).float().mean()
            for settings in (plain, {})
        ]
        gains.append(right[1] - right[0])
    assert sum(gains) / 5 > 0.02


@given(st.integers(0, 999), st.lists(st.integers(1, 9), min_size=1, max_size=3), st.sampled_from([0.0, 1.0]))
def test_any_small_target_gets_probabilities(seed, sizes, scale):
    source, labels, target, _ = domains(seed, sizes, classes=3)
    probabilities = fitted(source, labels, scale * target).probabilities
    torch.testing.assert_close(probabilities.sum(1), torch.ones(len(target)))


def test_no_n_by_n_matrix_is_built(monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            out = function(*arguments, **(options or {}))
            self.size = max(self.size, out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    monkeypatch.setattr(neighbours, "BLOCK", 50_000)
    source, labels, target, _ = domains(0, [500] * 4)
    with Largest() as largest:
        fitted(source, labels, target)
    assert largest.size < 2000 * 50
