"""m-POT (Nguyen, Nguyen, Vu-Le, Pham and Ho, ICML 2022): JUMBOT's cost, with only part of the mass moved."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from pda_cli.methods.jumbot import TransportMethod, TransportSettings
from pda_cli.methods.ranges import Range
from pda_cli.methods.solvers.transport import transport_plan


class MpotSettings(TransportSettings):
    mass: Annotated[float, Range(0.1, 0.5)] = Field(
        0.325, gt=0, le=1, description="the mass moved from half-way through the run"
    )


class Mpot(TransportMethod):
    settings: MpotSettings

    def plan(self, cost: Tensor, progress: Tensor) -> Tensor:
        mass = self.settings.mass
        return transport_plan(cost, self.settings.epsilon, 0.0, (0.01 + 2 * mass * progress).clamp(max=mass))
