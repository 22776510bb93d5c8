"""Making features of unknown origin fit for heads that compare directions."""

import numpy as np
import torch
from torch import Tensor

from pda_cli.data.images import Images
from pda_cli.data.matrices import Matrix
from pda_cli.errors import UsageError
from pda_cli.runs.record import FEATURES, Backbone, View

NARROW, WAVES = 32, 256  # a row of so few columns has too little direction, so it becomes that many waves
FEW_DIRECTIONS = 2  # so do wider rows that lie along a line
OTHER_UNITS = 30  # a column this many times the usual size is centred, and given the usual spread


def _usual(values: np.ndarray) -> float:
    return float(np.median(values[values > 0])) if values.any() else 1.0


def _directions(centred: np.ndarray) -> float:
    """The number of directions in which the rows vary: the participation ratio of their covariance."""
    gram = centred @ centred.T
    return float(gram.trace() ** 2 / max(np.square(gram).sum(), 1e-300))


def view_of(source: Images) -> View:
    """Its mean and deviation are the source's, for each column."""
    assert source.matrix
    rows = source.matrix.take(source.paths[:100_000])
    columns = rows.shape[1]
    mean, std = rows.mean(0, np.float64), rows.std(0).astype(np.float64)
    waves = columns <= NARROW
    if not waves:
        sizes = np.hypot(mean, std)
        outsize = sizes > OTHER_UNITS * _usual(sizes)
        scales = np.where(outsize & (std > 0), std / _usual(std), 1)
        waves = len(rows) > NARROW and _directions((rows[:512] - mean) / scales) < FEW_DIRECTIONS
        mean, std = (mean, scales * _usual(std)) if waves else (np.where(outsize, mean, 0), scales)
    std[std == 0] = 1
    return View(
        name=FEATURES,
        image_size=0,
        weights_file=None,
        digest=f"{columns} wide",
        width=2 * WAVES if waves else columns,
        waves=waves,
        mean=mean.tolist(),
        std=std.tolist(),
        has_classifier=False,
        columns=source.matrix.columns or [],
    )


def placed(rows: Tensor, view: View) -> Tensor:
    """Random Fourier features (Rahimi and Recht 2007) make the angle between narrow rows follow their distance."""
    rows = (rows - rows.new_tensor(view.mean)).div_(rows.new_tensor(view.std))
    if not view.waves:
        return rows
    columns = len(view.mean)
    # NumPy keeps this older generator's numbers the same in every release.
    phases = rows @ rows.new_tensor(np.random.RandomState(0).normal(size=(columns, WAVES)) / columns**0.5)
    return torch.cat([phases.cos(), phases.sin()], 1)


class Placed(torch.nn.Module):
    def __init__(self, view: View) -> None:
        super().__init__()
        self.view = view

    def forward(self, rows: Tensor) -> Tensor:
        return placed(rows, self.view)


def check_fit(backbone: Backbone, matrix: Matrix, frozen: bool) -> None:
    """Features from different networks are not comparable, even if they are as wide."""
    if not frozen:
        raise UsageError(f"{matrix.name} holds features, and a fine-tuned network takes images.")
    width, origin = len(backbone.views[0].mean) if backbone.name == FEATURES else backbone.width, matrix.backbone
    if matrix.rows.shape[1] != width:
        raise UsageError(f"{matrix.name} has {matrix.rows.shape[1]:,} features a row, where {width:,} are needed.")
    if (needed := backbone.views[0].columns) and matrix.columns not in (None, needed):
        raise UsageError(f"The columns of {matrix.name} must be the source's, in its order: {', '.join(needed[:8])}")
    if origin and backbone.name != FEATURES and origin.get("digest") != backbone.digest:
        raise UsageError(
            f"{matrix.name} holds features of {origin.get('name')}, with other weights than {backbone.name} has here."
        )
