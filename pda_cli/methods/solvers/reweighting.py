"""AR's and ARPM's source weights: a Wasserstein critic, and the weights that its scores imply."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from pda_cli.models.replay import Replay


def solve_weights(scores: Tensor, rho: float) -> Tensor:
    """argmin Σ w_i · scores_i, subject to w ≥ 0, Σ w = n and ‖w − 1‖² ≤ rho · n.

    The optimum is proportional to max(0, level − scores). Its spread falls as the level rises, so bisect on that.
    """
    scores = scores.cpu().double()
    scores = (scores - scores.min()) / (scores.max() - scores.min()).clamp_min(1e-300)
    low, high = 1e-12, 1e12
    for _ in range(60):
        level = (low * high) ** 0.5
        weights = (level - scores).clamp_min(0)
        weights /= weights.mean()
        low, high = (level, high) if (weights - 1).square().mean() > rho else (low, level)
    return weights.float()


@torch.enable_grad()
def critic_scores(source: Tensor, target: Tensor, hidden: list[int], steps: int, batch_size: int) -> Tensor:
    """Fit a 1-Lipschitz critic that is high on the source, and return its value for each source row."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([source.shape[1], *hidden, 1]):
        layers += [spectral_norm(nn.Linear(inputs, outputs)), nn.LeakyReLU()]
    critic = nn.Sequential(*layers[:-1]).to(source.device)
    optimiser = torch.optim.Adam(critic.parameters(), lr=1e-3, fused=True, capturable=source.is_cuda)

    def learn() -> None:
        rows = [side[torch.randint(len(side), (batch_size,), device=side.device)] for side in (source, target)]
        on_source, on_target = critic(torch.cat(rows)).chunk(2)
        (on_target.mean() - on_source.mean()).backward()
        optimiser.step()
        optimiser.zero_grad()

    step = Replay(learn) if source.is_cuda else learn
    for _ in range(steps):
        step()
    with torch.no_grad():
        return torch.cat([critic.eval()(rows)[:, 0] for rows in source.split(8192)])
