"""From a plan to its inputs, its method and its trainer."""

import torch

from pda_cli.engine.checkpoints import read_tensors
from pda_cli.engine.feeding.features import load_names
from pda_cli.engine.feeding.inputs import Inputs, Loader, standardise_features
from pda_cli.engine.labelling.saved import built_in_network
from pda_cli.engine.planning.plan import Plan
from pda_cli.engine.training.loop import INIT, Trainer
from pda_cli.errors import UsageError
from pda_cli.methods.base import Method
from pda_cli.models import backbones
from pda_cli.models.layers import DroppingLinear
from pda_cli.models.network import Network
from pda_cli.runs.folder import MODEL, Run
from pda_cli.runs.scoring import label_indices


def plan_inputs(plan: Plan, loader: Loader | None = None) -> Inputs:
    sides, settings = (plan.readable_source, plan.target, plan.holdout), plan.settings
    return (loader or Loader()).load(
        sides, plan.backbone, plan.problem.frozen, plan.device, settings.flip, settings.train_crop
    )


def plan_names(plan: Plan) -> torch.Tensor | None:
    return None if plan.record.from_features else load_names(plan.backbone, plan.record.source_classes)


def _new_network(plan: Plan) -> Network:
    settings, frozen = plan.settings, plan.problem.frozen
    loaded = backbones.load(plan.backbone.views[0]) if settings.pretrained_classifier or not frozen else None
    plan.device.seed(plan.record.seed, INIT)
    network = plan.entry.cls.build_network(loaded.module if loaded and not frozen else None, settings, plan.problem)
    if settings.pretrained_classifier:
        assert loaded and loaded.classifier
        network.head.classifier.load_state_dict(loaded.classifier.state_dict())
    return network


def _earlier_network(plan: Plan, earlier: Run) -> Network:
    if plan.record.head:
        network = built_in_network(plan.record)
    else:
        backbone = None if plan.problem.frozen else backbones.architecture(plan.backbone.views[0])
        network = plan.entry.cls.build_network(backbone, plan.settings, plan.problem)
    try:
        network.load_state_dict(read_tensors(earlier.whole_file(MODEL))[0])
    except RuntimeError as error:
        raise UsageError(f"The model of {earlier.id} does not fit the network of {plan.entry.name}: {error}") from error
    plan.device.seed(plan.record.seed, INIT)
    return network


def build_method(plan: Plan, inputs: Inputs | None = None) -> Method:
    """Frozen inputs are standardised first, so that a copy of the network which the method makes is whole."""
    device = plan.device
    network = _earlier_network(plan, plan.earlier) if plan.earlier else _new_network(plan)
    network.dtype = device.dtype
    for layer in network.head.modules():
        if isinstance(layer, DroppingLinear) and device.type == "cpu":
            layer.store_by_columns()
            layer.dtype = torch.bfloat16 if device.precision == "bfloat16" else torch.float32
    if device.world > 1 and device.type == "cuda":  # a process's share of a batch is too small to normalise by
        from timm.layers import convert_sync_batchnorm

        network = convert_sync_batchnorm(network)
    if inputs and (standardise := network.standardise):
        standardise.to(device.place)
        if not plan.earlier:
            standardise.fit(inputs.in_order(range(plan.problem.n_source)))
        standardise_features(inputs, standardise)
    return device.adopt(plan.entry.cls(network, plan.settings, plan.problem))


def build_trainer(plan: Plan, inputs: Inputs, names: torch.Tensor | None = None) -> Trainer:
    source, method = plan.readable_source, build_method(plan, inputs)
    labels = label_indices(source.labels, plan.record.source_classes)
    assert labels is not None
    replayable = bool(plan.entry.declared("replayable"))
    return Trainer(method, inputs, labels, plan.record.seed, plan.device, names, replayable)
