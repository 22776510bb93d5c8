"""Running a network over many images, with no training."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pda_cli.console import progress
from pda_cli.engine.feeding.inputs import Inputs, Rows
from pda_cli.errors import UsageError
from pda_cli.methods.base import Field
from pda_cli.models.network import Network


@torch.no_grad()
def run_network(network: Network, inputs: Inputs, rows: Rows, *fields: Field) -> list[Tensor]:
    """The named outputs for those of the inputs, in evaluation mode. The network is left in the mode that it had."""
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    whole: list[Tensor] = []
    done = 0
    with progress("Images", len(rows)) as update:
        for chunk in inputs.in_order(rows):
            # A pass for features alone must not need the head, which a closed-form method has yet to fit.
            output = {"features": network.features(chunk)} if fields == ("features",) else network(chunk)._asdict()
            whole = whole or [output[field].new_empty(len(rows), output[field].shape[1]) for field in fields]
            for outputs, field in zip(whole, fields, strict=True):
                outputs[done : done + len(chunk)] = output[field]
            done += len(chunk)
            update(done)
    for module, training in modes:
        module.training = training
    return whole


@dataclass
class Passes:
    """The inputs hold the source, then the target, then any held-out source images."""

    network: Network
    inputs: Inputs
    source_labels: Tensor
    n_target: int
    names: Tensor | None

    def source(self, *fields: Field, most: int | None = None) -> list[Tensor]:
        if not len(self.source_labels):
            raise UsageError("This method passes over the source's images, so it needs --source.")
        return run_network(self.network, self.inputs, range(len(self.source_labels))[:most], *fields)

    def target(self, *fields: Field) -> list[Tensor]:
        start = len(self.source_labels)
        return run_network(self.network, self.inputs, range(start, start + self.n_target), *fields)
