"""m-POT (Nguyen, Nguyen, Vu-Le, Pham and Ho, ICML 2022): JUMBOT's cost, with only part of the mass moved."""

import numpy as np
from pydantic import Field

from pda_cli.methods.jumbot import TransportMethod, TransportSettings
from pda_cli.methods.transport import partial_plan


class MpotSettings(TransportSettings):
    mass: float = Field(0.325, gt=0, le=1, description="the mass moved from half-way through the run")


class Mpot(TransportMethod):
    Settings = MpotSettings
    settings: MpotSettings

    def solve(self, cost: np.ndarray, progress: float) -> np.ndarray:
        mass = self.settings.mass
        return partial_plan(cost, self.settings.epsilon, min(mass, 0.01 + 2 * mass * progress))
