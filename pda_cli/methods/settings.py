"""The settings that every method has. A method adds its own by subclassing; `lookup/recipes.toml` holds the values.

A value at its default here stays out of a run's id. So changing a default needs a new revision, and adding a field
does not.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from pda_cli.methods.ranges import Around
from pda_cli.models.layers import Init


def _sizes(value: object) -> object:
    return (
        [size for size in str(value).strip("[]").replace("-", ",").split(",") if size]
        if isinstance(value, str | int)
        else value
    )


Weight = Annotated[float, Field(ge=0)]
LossWeight = Annotated[Weight, Around(4)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=100_000)]
Sizes = Annotated[list[Annotated[int, Field(ge=1, le=16384)]], BeforeValidator(_sizes)]  # typed as 1024,1024
Caseless = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class StepSettings(Group):
    steps: int = Field(600, ge=1, le=10**8, description="training steps")
    batch_size: int = Field(64, ge=2, le=4096, description="images from each domain in a step, over all processes")
    balanced: bool = Field(False, description="draw the source's classes equally often")
    train_crop: Annotated[Literal["fixed", "resized", "centre"], Caseless] = Field(
        "fixed", description="training crops: fixed in size, resized from a random area, or the centre"
    )
    flip: bool = Field(True, description="mirror training images at random")
    separate_passes: bool = Field(False, description="batch-normalise each domain by its own statistics")
    full_trust: Weight = Field(0.0, description="with fewer source images a class than this, the adapting terms fade")
    evaluations: int = Field(10, ge=1, le=1000, description="how often the target is scored during the run")
    compile: bool = Field(False, description="torch.compile the step")


class OptimiserSettings(Group):
    optimizer: Annotated[Literal["sgd", "adamw"], Caseless] = Field("sgd", description="sgd or adamw")
    lr: Annotated[Positive, Around(3)] = Field(0.01, description="the head's learning rate, before the schedule")
    lr_schedule: Annotated[Literal["inverse", "cosine", "linear", "constant"], Caseless] = Field(
        "inverse", description="how the rate falls over a stage: inverse, cosine, linear or constant"
    )
    lr_decay: Weight = Field(10.0, description="the inverse schedule is (1 + lr_decay · progress)^−0.75")
    lr_warmup: Share = Field(0.0, description="the share of a stage over which the rate rises from 0")
    backbone_lr: Weight = Field(0.1, description="the backbone's rate, as a multiple of lr")
    extra_lr: Weight = Field(1.0, description="the rate of the method's own modules, as a multiple of lr")
    momentum: Share = Field(0.9, description="SGD's momentum, or AdamW's β₁")
    nesterov: bool = Field(True, description="Nesterov's form of SGD's momentum")
    weight_decay: Weight = Field(5e-4, description="SGD's L2 penalty, or AdamW's decay of matrices")
    clip: Weight = Field(0.0, description="the longest that the whole gradient may be; 0 sets no limit")


class NetworkSettings(Group):
    bottleneck: int = Field(256, ge=0, le=16384, description="the embedding's width; 0 uses the backbone's features")
    bottleneck_norm: bool = Field(False, description="follow the bottleneck with batch norm and a ReLU")
    radius: Weight = Field(0.0, description="scale each embedding to this length; 0 leaves it")
    dropout: Share = Field(0.0, description="dropout on the backbone's features")
    feature_norm: Weight = Field(0.0, description="centre frozen features and scale them to this length; 0 leaves them")
    layer_init: Annotated[Init, Caseless] = Field(
        "torch", description="how new layers start: torch, normal, xavier or kaiming"
    )
    pretrained_classifier: bool = Field(
        False, description="with ImageNet as the source, keep the backbone's classifier"
    )


class RunSettings(Group):
    image_size: int = Field(224, ge=8, le=1024, description="the side of the crop that the backbone sees")
    holdout: Share = Field(0.0, description="the share of the source kept for the `source` and `dev` selection rules")
    precision: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Caseless] = Field(
        "auto", description="the arithmetic of the backbone, and of a CPU's bottleneck on frozen features"
    )
    threads: int = Field(0, ge=0, le=1024, description="CPU threads for training; 0 uses every core")


class Settings(RunSettings, NetworkSettings, OptimiserSettings, StepSettings):
    pass


class AdversarialSettings(Settings):
    discriminator: Sizes = Field([1024, 1024], description="the discriminator's hidden layers")
    discriminator_norm: bool = Field(False, description="batch norm in the discriminator, in place of dropout")
    adversarial_weight: LossWeight = Field(1.0, description="the weight of the domain loss")
    reversal: Annotated[Weight, Around(2)] = Field(1.0, description="the ceiling of the gradient reversal")
    ramp: Positive = Field(0.5, description="the share of the run over which ramped terms rise")


class TwoStageSettings(Settings):
    source_share: Share = Field(0.5, description="the share of the steps spent on the source alone")

    def stage_steps(self, started: bool = False) -> tuple[int, int]:
        """A network that starts from an earlier run has had its source stage."""
        first = 0 if started else max(1, round(self.source_share * self.steps))
        return first, self.steps - first


# What a method that takes no steps has no use for.
STEPPING = {*StepSettings.model_fields, *OptimiserSettings.model_fields, *NetworkSettings.model_fields}
