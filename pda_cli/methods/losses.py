"""Loss terms that methods share, as plain tensor functions."""

import torch
import torch.nn.functional as F
from torch import Tensor


def ramp(progress: Tensor, length: float) -> Tensor:
    """Rises from 0 to nearly 1 over the first `length` of a run (Ganin et al. 2016)."""
    return torch.tanh(5 * (progress / length).clamp(max=1))  # = 2 / (1 + exp(−10x)) − 1


def reverse_gradient(x: Tensor, strength: Tensor | float) -> Tensor:
    """The identity, with its gradient multiplied by −strength (Ganin et al. 2016)."""
    return torch.lerp(x.detach(), x, -strength)


def entropy(logits: Tensor) -> Tensor:
    """H(softmax(logits)) of each row. Going through log-softmax keeps it finite where a probability is 0."""
    log_p = logits.log_softmax(1)
    return -(log_p.exp() * log_p).sum(1)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (weights * values).sum() / weights.sum().clamp_min(1e-12)


def weighted_cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor, smoothing: float = 0.0) -> Tensor:
    return weighted_mean(F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing), weights)


def domain_labels(rows: Tensor, n_source: int) -> Tensor:
    """1 for the first `n_source` rows, which are the source's, and 0 for the rest."""
    return (torch.arange(len(rows), device=rows.device) < n_source).to(rows.dtype)


def domain_errors(logits: Tensor, n_source: int) -> Tensor:
    """Each row's BCE, for a discriminator whose logit says "source"."""
    return F.binary_cross_entropy_with_logits(logits.flatten(), domain_labels(logits, n_source), reduction="none")


def domain_loss(logits: Tensor, n_source: int, source_weights: Tensor | float = 1.0) -> Tensor:
    """Mean BCE over both domains, with the source's rows weighted."""
    errors = domain_errors(logits, n_source)
    weights = torch.ones_like(errors)
    weights[:n_source] = source_weights
    return (weights * errors).mean()


def importance(not_source: Tensor) -> Tensor:
    """Source weights of mean 1, high for images that look like the target. They carry no gradient."""
    return (not_source / not_source.mean().clamp_min(1e-12)).detach()


def mmd(gram: Tensor, n_source: int) -> Tensor:
    """The unbiased estimate of the squared maximum mean discrepancy under five Gaussian kernels (Long et al. 2015).

    Taking inner products lets RTN compare outer products without building them.
    """
    norms = gram.diagonal()
    distances = (norms[:, None] + norms[None] - 2 * gram).clamp_min(0)
    n = len(gram)
    bandwidth = (distances.detach().sum() / (n * (n - 1))).clamp_min(1e-8)  # identical rows would give 0/0
    scales = torch.arange(-2, 3, dtype=gram.dtype, device=gram.device).exp2()
    kernel = torch.exp(distances / (-bandwidth * scales[:, None, None])).sum(0)
    # No row is paired with itself. That bias would shrink the features, and the bandwidth with them, down to nothing.
    n_target = n - n_source
    weights = gram.new_full((n, n), -1 / (n_source * n_target))
    weights[:n_source, :n_source] = 1 / (n_source * (n_source - 1))
    weights[n_source:, n_source:] = 1 / (n_target * (n_target - 1))
    return (weights.fill_diagonal_(0) * kernel).sum()
