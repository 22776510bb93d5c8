"""Making features of unknown origin fit for heads that compare directions."""

import numpy as np
import torch
from torch import Tensor

from pda_cli.data.images import Images
from pda_cli.data.matrices import Matrix
from pda_cli.errors import UsageError
from pda_cli.runs.record import FEATURES, Backbone, View

NARROW, WAVES = 32, 256  # a row of so few columns has too little direction, so it becomes that many waves
OTHER_UNITS = 30  # a column this many times the usual size is brought down to it


def view_of(source: Images) -> View:
    """Its mean and deviation are the source's, for each column."""
    assert source.matrix
    rows = source.matrix.take(source.paths[:100_000])
    columns = rows.shape[1]
    if columns <= NARROW:
        mean, std = rows.mean(0, np.float64), rows.std(0, np.float64)
        std[std == 0] = 1
    else:
        sizes = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=np.float64))
        times = sizes / (np.median(sizes[sizes > 0]) if sizes.any() else 1)
        mean, std = np.zeros(columns), np.where(times > OTHER_UNITS, times, 1)
    return View(
        name=FEATURES,
        image_size=0,
        weights_file=None,
        digest=f"{columns} wide",
        width=columns if columns > NARROW else 2 * WAVES,
        mean=mean.tolist(),
        std=std.tolist(),
        has_classifier=False,
    )


def placed(rows: Tensor, view: View) -> Tensor:
    """Random Fourier features (Rahimi and Recht 2007) make the angle between narrow rows follow their distance."""
    rows = (rows - rows.new_tensor(view.mean)).div_(rows.new_tensor(view.std))
    if (columns := len(view.mean)) > NARROW:
        return rows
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
    if origin and backbone.name != FEATURES and origin.get("digest") != backbone.digest:
        raise UsageError(
            f"{matrix.name} holds features of {origin.get('name')}, with other weights than {backbone.name} has here."
        )
