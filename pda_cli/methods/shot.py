"""Source Hypothesis Transfer (Liang, Hu and Feng, ICML 2020), in its partial form.

Train on the source, fix the classifier, then adapt the encoder on the target alone.
"""

import math
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pda_cli.methods.base import Batch, Domains, Method, Problem, Stage, Terms, linear_encoder
from pda_cli.methods.losses import entropy
from pda_cli.methods.ranges import Range
from pda_cli.methods.settings import Count, LossWeight, Settings, Share, TwoStageSettings
from pda_cli.models.layers import UnitLinear
from pda_cli.models.network import Head, without_training


def centroid_labels(embedding: Tensor, logits: Tensor, min_count: int) -> Tensor:
    """Two rounds of nearest cosine centroid, among the classes predicted for more than `min_count` images."""
    points = F.normalize(F.pad(embedding, (0, 1), value=1.0), dim=1)
    membership, labels = logits.softmax(1), logits.argmax(1)
    for _ in range(2):
        counts = labels.bincount(minlength=logits.shape[1])
        # On a small target no class may reach the count, and then every predicted class stays.
        kept = counts > (min_count if counts.max() > min_count else 0)
        centroids = F.normalize(membership.T @ points, dim=1)
        labels = (points @ centroids.T).masked_fill(~kept, -2).argmax(1)
        membership = F.one_hot(labels, logits.shape[1]).to(points.dtype)
    return labels


def unshifting(rows: Tensor) -> Tensor:
    """The identity, with batch norm's gradient: none of it moves or stretches the batch as a whole."""
    mean, spread = rows.mean(0), (rows.var(0) + 1e-5).sqrt()
    return (rows - mean) * (spread.detach() / spread) + mean.detach()


class ShotSettings(TwoStageSettings):
    smoothing: Share = Field(0.1, description="label smoothing on the source")
    pseudo_weight: LossWeight = Field(0.3, description="the weight of cross-entropy to the pseudo-labels")
    entropy_weight: LossWeight = Field(1.0, description="the weight of the target's entropy")
    min_count: Annotated[int, Range(0, 10)] = Field(
        10, ge=0, description="a class needs more predictions than this to be a pseudo-label"
    )
    refreshes: Count = Field(15, description="how many times the pseudo-labels are set")
    source_epochs: int = Field(0, ge=0, description="end the source stage after this many passes; 0 sets no limit")
    target_epochs: int = Field(0, ge=0, description="end the adapting stage after this many passes; 0 sets no limit")


class Shot(Method):
    settings: ShotSettings
    pseudo_labels: Tensor
    revision = 2
    plain_head = False
    source_free = True
    ignores = {"any": {"extra_lr", "separate_passes"}}
    adapting_settings = {"pseudo_weight", "entropy_weight", "min_count", "refreshes", "target_epochs"}

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        encoder, width = linear_encoder(settings, problem)
        classifier = UnitLinear(width, problem.classes, gain=True)
        if settings.layer_init != "torch":  # under the authors' weight norm, their scheme reaches only the bias
            classifier.gain = nn.Parameter(classifier.weight.detach().norm(dim=1, keepdim=True))
            nn.init.zeros_(classifier.bias)
        return Head(encoder.append(nn.BatchNorm1d(width)), classifier, width)

    def setup(self) -> None:
        self.register_buffer("pseudo_labels", torch.zeros(self.problem.n_target, dtype=torch.long))

    def stages(self) -> list[Stage]:
        settings, problem = self.settings, self.problem

        def limited(steps: int, epochs: int, images: int) -> int:
            return min(steps, epochs * math.ceil(images / settings.batch_size)) if epochs else steps

        first, second = settings.stage_steps(problem.started)
        first = limited(first, settings.source_epochs, problem.n_source)
        second = limited(second, settings.target_epochs, problem.n_target)
        return [
            Stage("source", first, target=False),
            Stage("adapt", second, source=False, refreshes=settings.refreshes),
        ]

    def refresh(self, progress: float, domains: Domains) -> None:
        embedding, logits = domains.target("embedding", "logits")
        self.pseudo_labels.copy_(centroid_labels(embedding, logits, self.settings.min_count))

    def losses(self, batch: Batch) -> Terms:
        if batch.stage == "adapt" and self.problem.frozen:
            # With its own statistics, batch norm would centre a target of one class on itself.
            for layer in self.network.head.modules():
                if isinstance(layer, nn.BatchNorm1d):
                    layer.eval()
        output, settings = self.network(batch.inputs), self.settings
        if batch.stage == "source":
            return {"source": F.cross_entropy(output.logits, batch.labels, label_smoothing=settings.smoothing)}
        # With the source's statistics, nothing else stops the entropy from pushing the whole target into one class.
        embedding = unshifting(output.embedding) if self.problem.frozen else output.embedding
        logits = without_training(self.network.head.classifier, embedding)
        return {
            "entropy": settings.entropy_weight * entropy(logits).mean(),
            "pseudo": settings.pseudo_weight * F.cross_entropy(logits, self.pseudo_labels[batch.target_index]),
        }
