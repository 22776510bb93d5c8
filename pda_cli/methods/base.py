"""What a method is: extra modules, and named loss terms for a batch. The engine does the rest."""

import inspect
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pda_cli.methods.settings import Settings
from pda_cli.models.layers import Dropout, FixedNorm, Standardise
from pda_cli.models.network import Head, Network, Output
from pda_cli.runs.record import Record

Terms = dict[str, Tensor]
Field = Literal["features", "embedding", "logits"]


@dataclass(frozen=True)
class Problem:
    """All that a method is told about its task."""

    width: int  # of the backbone's features
    classes: int  # in the source
    n_source: int
    n_target: int
    frozen: bool  # `head` tuning: the features never change
    static: bool  # a step must keep fixed shapes and read nothing back from the device
    views: tuple[int, ...] = ()  # the width of each backbone's part of the features

    @classmethod
    def of(cls, record: Record) -> "Problem":
        return cls(
            width=record.backbone.width,
            classes=len(record.source_classes),
            n_source=record.n_source - record.n_holdout,
            n_target=record.n_target,
            frozen=record.frozen,
            static=record.device != "cpu" or record.world_size > 1 or record.settings["compile"],
            views=tuple(view.width for view in record.backbone.views),
        )

    @property
    def widths(self) -> list[int]:
        return list(self.views) or [self.width]


@dataclass(frozen=True)
class Stage:
    """A stretch of training with its own learning-rate schedule and momentum."""

    name: str
    steps: int
    source: bool = True  # whether its batches hold that domain
    target: bool = True
    refreshes: int = 0  # how many times `refresh` is called, evenly, the first before the first step


class Batch(NamedTuple):
    inputs: Tensor  # the source's rows, then the target's: images, or cached features
    labels: Tensor  # of the source's rows
    source_index: Tensor  # positions in the domain, for per-image state
    target_index: Tensor
    progress: Tensor  # from 0 to 1 over the stage, on the device so that nothing recompiles
    stage: str

    @property
    def n_source(self) -> int:
        return len(self.labels)


class Domains(Protocol):
    """Passes over a whole domain, in evaluation mode and with no gradient. Rows are in index order."""

    source_labels: Tensor
    names: Tensor | None  # with an image-text backbone, each class name's embedding, laid out as features are

    def source(self, *fields: Field) -> list[Tensor]: ...
    def target(self, *fields: Field) -> list[Tensor]: ...


class Method(nn.Module):
    """Subclass it and write `losses`. Parameters and buffers are trained and checkpointed without more ado."""

    settings: Settings  # annotate it with a subclass to add settings
    revision: ClassVar[int] = 1  # raise it when a change alters results, so that old runs are not reused
    plain_head: ClassVar[bool] = True  # whether a pretrained linear classifier can serve as its head
    names_only: ClassVar[bool] = False  # it learns from no image, so it needs a frozen image-text backbone

    def __init__(self, network: Network, settings: Settings, problem: Problem) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.problem = problem
        self.setup()

    @classmethod
    def settings_type(cls) -> type[Settings]:
        owner = next(base for base in cls.__mro__ if "settings" in inspect.get_annotations(base))
        return inspect.get_annotations(owner, eval_str=True)["settings"]

    @classmethod
    def build_network(cls, backbone: nn.Module | None, settings: Settings, problem: Problem) -> Network:
        standardise = Standardise(problem.widths, settings.feature_norm) if settings.feature_norm else None
        network = Network(backbone, standardise, cls.build_head(settings, problem))
        return network.to(memory_format=torch.channels_last)

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        encoder, width = linear_encoder(settings, problem)
        return Head(encoder, nn.Linear(width, problem.classes), width)

    def setup(self) -> None:
        """Make the method's own modules and buffers."""

    def stages(self) -> list[Stage]:
        return [Stage("adapt", self.settings.steps)]

    def begin(self, stage: Stage, domains: Domains) -> None:
        """Called once before each stage. A closed-form method does all its work here, in a stage of no steps."""

    def refresh(self, progress: float, domains: Domains) -> None:
        """The periodic pass. It may read from the device and use any shapes."""

    def losses(self, batch: Batch) -> Terms:
        """Scalars, already weighted. The engine minimises their sum."""
        raise NotImplementedError(f"{type(self).__name__} must define losses(batch)")

    def class_weights(self) -> Tensor | None:
        """The method's own view of how much each source class matters, if it has one."""
        return None

    def outputs(self, batch: Batch) -> tuple[Output, Output, Output]:
        """One pass through the network: for the whole batch, its source rows and its target rows."""
        both = self.network(batch.inputs)
        n = batch.n_source
        return both, Output(*(part[:n] for part in both)), Output(*(part[n:] for part in both))


def linear_encoder(settings: Settings, problem: Problem) -> tuple[nn.Sequential, int]:
    """The usual bottleneck, and its width."""
    encoder = nn.Sequential(Dropout(settings.dropout))
    if settings.bottleneck:
        encoder.append(nn.Linear(problem.width, settings.bottleneck))
    if settings.radius:
        encoder.append(FixedNorm(settings.radius))
    return encoder, settings.bottleneck or problem.width


def from_all_ranks(rows: Tensor) -> Tensor:
    """Every process's rows, for state that must be the same on all of them. It carries no gradient."""
    rows = rows.detach()
    if not dist.is_available() or not dist.is_initialized():
        return rows
    parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, rows.contiguous())
    return torch.cat(parts)
