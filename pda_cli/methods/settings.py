"""The settings that every method has. A method adds its own by subclassing; `recipes.toml` holds the values."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _sizes(value: object) -> object:
    return (
        [size for size in str(value).strip("[]").replace("-", ",").split(",") if size]
        if isinstance(value, str | int)
        else value
    )


Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=100_000)]
Sizes = Annotated[list[Annotated[int, Field(ge=1, le=16384)]], BeforeValidator(_sizes)]  # typed as 1024,1024


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    steps: int = Field(600, ge=1, le=10**8, description="training steps")
    batch_size: int = Field(64, ge=2, le=4096, description="images from each domain in a step, over all processes")
    balanced: bool = Field(False, description="draw the source's classes equally often")
    lr: Positive = Field(0.01, description="the head's learning rate at the start")
    lr_decay: Weight = Field(10.0, description="the rate is lr · (1 + lr_decay · progress)^−0.75")
    backbone_lr: Weight = Field(0.1, description="the backbone's rate, as a multiple of lr")
    extra_lr: Weight = Field(1.0, description="the rate of the method's own modules, as a multiple of lr")
    momentum: Share = Field(0.9, description="SGD momentum")
    nesterov: bool = Field(True, description="Nesterov's form of momentum")
    weight_decay: Weight = Field(5e-4, description="L2 penalty")
    full_trust: Weight = Field(0.0, description="with fewer source images a class than this, the adapting terms fade")
    bottleneck: int = Field(256, ge=0, le=16384, description="the embedding's width; 0 uses the backbone's features")
    radius: Weight = Field(0.0, description="scale each embedding to this length; 0 leaves it")
    dropout: Share = Field(0.0, description="dropout on the backbone's features")
    feature_norm: Weight = Field(0.0, description="centre frozen features and scale them to this length; 0 leaves them")
    pretrained_classifier: bool = Field(
        False, description="with ImageNet as the source, keep the backbone's classifier"
    )
    image_size: int = Field(224, ge=8, le=1024, description="the side of the crop that the backbone sees")
    flip: bool = Field(True, description="mirror training images at random (full tuning)")
    holdout: Share = Field(0.0, description="the share of the source kept for the `source` and `dev` selection rules")
    evaluations: int = Field(10, ge=1, le=1000, description="how often the target is scored during the run")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto", description="the backbone's arithmetic"
    )
    compile: bool = Field(False, description="torch.compile the step, with CUDA graphs on a GPU")
    threads: int = Field(0, ge=0, le=1024, description="CPU threads for training; 0 uses every core")


class AdversarialSettings(Settings):
    discriminator: Sizes = Field([1024, 1024], description="the discriminator's hidden layers")
    adversarial_weight: Weight = Field(1.0, description="the weight of the domain loss")
    reversal: Weight = Field(1.0, description="the ceiling of the gradient reversal")
    ramp: Positive = Field(0.5, description="the share of the run over which ramped terms rise")
