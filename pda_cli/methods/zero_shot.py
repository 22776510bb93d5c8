"""Zero-shot labels (Radford et al., ICML 2021): the class whose name an image-text model finds nearest."""

from torch import Tensor, nn

from pda_cli.methods.base import Domains, Method, Problem, Stage
from pda_cli.methods.settings import STEPPING, Settings
from pda_cli.models.layers import unit_views
from pda_cli.models.network import Head

LOGIT_SCALE = 100  # what CLIP's training ends at


class UnitViews(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.widths = widths

    def forward(self, features: Tensor) -> Tensor:
        return unit_views(features, self.widths)


class ZeroShot(Method):
    plain_head = False
    names_only = True
    ignores = {"any": STEPPING}

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        return Head(UnitViews(problem.widths), nn.Linear(problem.width, problem.classes, bias=False), problem.width)

    def stages(self) -> list[Stage]:
        return [Stage("fit", 0)]

    def begin(self, stage: Stage, domains: Domains) -> None:
        assert domains.names is not None
        self.network.head.classifier.load_state_dict({"weight": LOGIT_SCALE * domains.names})
