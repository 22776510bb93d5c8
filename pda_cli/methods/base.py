"""What a method is: extra modules, and named loss terms for a batch. The engine does the rest."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pda_cli.methods.settings import Settings
from pda_cli.methods.solvers.optimisers import Groups, named_optimiser
from pda_cli.models.layers import Dropout, DroppingLinear, FixedNorm, Standardise, initialised
from pda_cli.models.network import Head, Network, Output
from pda_cli.runs.record import Record

Terms = dict[str, Tensor]
Field = Literal["features", "embedding", "logits"]
WIDE = 512  # from so many frozen features on, the bottleneck is most of a step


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
    started: bool = False  # the network starts from an earlier run's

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
            started=record.start is not None,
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


class ExtraView(NamedTuple):
    """Another crop of each image of a domain, put through a transform."""

    transform: Callable[[Tensor], Tensor]  # of one uint8 image, 3 × size × size, as torchvision's v2 transforms are
    domain: Literal["source", "target", "both"] = "target"


class Batch(NamedTuple):
    inputs: Tensor  # the source's rows, then the target's: images, or cached features
    labels: Tensor  # of the source's rows
    source_index: Tensor  # positions in the domain, for per-image state
    target_index: Tensor
    progress: Tensor  # from 0 to 1 over the stage, on the device so that nothing recompiles
    stage: str
    views: Mapping[str, Tensor] = {}  # what `extra_views` asked for, normalised

    @property
    def n_source(self) -> int:
        return len(self.labels)


class Domains(Protocol):
    """Passes over a whole domain, in evaluation mode and with no gradient. Rows are in index order."""

    source_labels: Tensor
    names: Tensor | None  # with an image-text backbone, each class name's embedding, laid out as features are

    def source(self, *fields: Field, most: int | None = None) -> list[Tensor]:
        """With `most`, only that many of the first images, which are a fair sample."""

    def target(self, *fields: Field) -> list[Tensor]: ...


class Method(nn.Module):
    """Subclass it and write `losses`. Parameters and buffers are trained and checkpointed without more ado."""

    settings: Settings  # annotate it with a subclass to add settings
    title: ClassVar[str | None] = None  # a plug-in's name in tables
    revision: ClassVar[int] = 1  # raise it when a change alters results, so that old runs are not reused
    plain_head: ClassVar[bool] = True  # whether a pretrained linear classifier can serve as its head
    names_only: ClassVar[bool] = False  # it learns from no image, so it needs a frozen image-text backbone

    # A plug-in does not inherit these four, because its own code may make them untrue.
    replayable: ClassVar[bool] = True  # a step reads nothing back and keeps no Python state, so a GPU may replay it
    source_free: ClassVar[bool] = False  # started from an earlier run, it needs no source images
    ignores: ClassVar[Mapping[str, set[str]]] = {}  # the settings that have no effect, in "head", "full" or "any" mode
    # The settings that its first stage does not read. Giving them says that the stage trains only the network, and
    # only on the source, so that a sweep's runs can share it.
    adapting_settings: ClassVar[set[str] | None] = None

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
    def recipe_for(cls, classes: int, frozen: bool) -> dict[str, Any]:
        """Those of its settings that follow from the number of source classes."""
        return {}

    @classmethod
    def extra_views(cls, settings: Any) -> dict[str, ExtraView]:
        """Augmented views for `batch.views`. They need full tuning."""
        return {}

    @classmethod
    def build_network(cls, backbone: nn.Module | None, settings: Settings, problem: Problem) -> Network:
        standardise = Standardise(problem.widths, settings.feature_norm) if settings.feature_norm else None
        return Network(backbone, standardise, cls.build_head(settings, problem))

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        encoder, width = linear_encoder(settings, problem)
        return Head(encoder, initialised(nn.Linear(width, problem.classes), settings.layer_init), width)

    def setup(self) -> None:
        """Make the method's own modules and buffers."""

    def stages(self) -> list[Stage]:
        return [Stage("adapt", self.settings.steps)]

    def parameter_groups(self) -> Groups:
        """As `torch.optim` takes them: the backbone's, the head's, then the method's own. The schedule scales each."""
        network, settings = self.network, self.settings
        pretrained = set(network.backbone.parameters()) if network.backbone else set()
        if pretrained and settings.pretrained_classifier:
            pretrained |= set(network.head.classifier.parameters())
        whole, parts = set(network.parameters()), ([], [], [])  # type: ignore[var-annotated]
        for parameter in self.parameters():
            if parameter.requires_grad:
                parts[0 if parameter in pretrained else 1 if parameter in whole else 2].append(parameter)
        multiples = settings.backbone_lr, 1.0, settings.extra_lr
        return [{"params": part, "lr": k * settings.lr} for part, k in zip(parts, multiples, strict=True)]

    def build_optimiser(self, groups: Groups) -> torch.optim.Optimizer:
        """Called for each stage."""
        return named_optimiser(groups, self.settings)

    def begin(self, stage: Stage, domains: Domains) -> None:
        """Called once before each stage. A closed-form method does all its work here, in a stage of no steps."""

    def refresh(self, progress: float, domains: Domains) -> None:
        """The periodic pass. It may read from the device and use any shapes."""

    def losses(self, batch: Batch) -> Terms:
        """Scalars, already weighted. The engine minimises their sum."""
        raise NotImplementedError(f"{type(self).__name__} must define losses(batch)")

    def after_step(self, batch: Batch) -> None:
        """Called with no gradient, once the optimiser has stepped."""

    def scored_network(self) -> Network:
        """The network that is scored and saved, such as a teacher."""
        return self.network

    def class_weights(self) -> Tensor | None:
        """The method's own view of how much each source class matters, if it has one."""
        return None

    def outputs(self, batch: Batch) -> tuple[Output, Output, Output]:
        """The network's outputs for the whole batch, its source rows and its target rows."""
        n = batch.n_source
        if self.settings.separate_passes and 0 < n < len(batch.inputs):
            source, target = self.network(batch.inputs[:n]), self.network(batch.inputs[n:])
            return Output(*map(torch.cat, zip(source, target, strict=True))), source, target
        both = self.network(batch.inputs)
        return both, Output(*(part[:n] for part in both)), Output(*(part[n:] for part in both))


def linear_encoder(settings: Settings, problem: Problem, deviation: float = 0.005) -> tuple[nn.Sequential, int]:
    """The usual bottleneck, and its width."""
    shared_mask = problem.frozen and settings.dropout and settings.bottleneck and problem.width >= WIDE
    encoder = nn.Sequential(Dropout(0 if shared_mask else settings.dropout))
    if settings.bottleneck:
        sizes = problem.width, settings.bottleneck
        layer = DroppingLinear(*sizes, settings.dropout) if shared_mask else nn.Linear(*sizes)
        encoder.append(initialised(layer, settings.layer_init, deviation))
        if settings.bottleneck_norm:
            encoder.extend([nn.BatchNorm1d(settings.bottleneck), nn.ReLU()])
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


def whole_batch(rows: Tensor) -> Tensor:
    """Every process's rows, for a loss that compares images, which each process then computes alike.

    The gradient reaches this process's rows alone, multiplied to make up for the averaging over processes.
    """
    if not dist.is_available() or not dist.is_initialized():
        return rows
    parts = list(from_all_ranks(rows).split(len(rows)))
    parts[dist.get_rank()] = rows.detach() + len(parts) * (rows - rows.detach())
    return torch.cat(parts)
