"""What run.json and result.json hold, with a reader for each format that a release has stored."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt

from pda_cli.errors import UsageError
from pda_cli.files import fingerprint

FORMAT = 2
FORMAT1_SIEVE = "sieve, format 1"  # a `head` that no method builds any more
FEATURES = "features"  # the backbone of a feature file that does not say where it came from
Evaluation = dict[str, Any]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class View(Stored):
    """One network and its preprocessing: enough to key its features, and to build it again."""

    name: str
    image_size: int
    weights_file: str | None
    digest: str  # of the weights
    width: int  # of the features
    mean: list[float]
    std: list[float]
    has_classifier: bool  # a linear one over ImageNet's 1,000 classes
    # These defaults are what format 1 did, so they must stay.
    interpolation: str = "bilinear"
    crop: float = 0.875  # the share of the resized image's side that the network sees
    text: bool = False  # an open_clip model, which embeds class names too
    whole: bool = False  # the crop is for training alone, and an image is scored whole
    transformer: bool = False  # it has attention layers, and so is fine-tuned with AdamW
    columns: list[str] = []  # the names of a table's features
    waves: bool = False  # a table's rows become random Fourier features
    file_digest: str | None = None  # of `weights_file`, which may hold a classifier too

    @property
    def side(self) -> int:
        """What images are resized to before the crop."""
        return round(self.image_size / self.crop)

    def seeing_whole(self, frozen: bool) -> Self:
        return self.model_copy(update={"crop": 1.0} if frozen else {"whole": True})

    def key(self) -> dict[str, Any]:
        """What decides its output. Defaults stay out, so that a new field drops no cache."""
        return self.model_dump(exclude={"weights_file", "transformer"}, exclude_defaults=True)


class Backbone(Stored):
    """One view, or several whose features stand side by side."""

    name: str
    digest: str
    weights_file: str | None
    width: int = 0
    views: list[View] = []

    @classmethod
    def of(cls, views: list[View]) -> Self:
        return cls(
            name="+".join(view.name for view in views),
            digest=views[0].digest if len(views) == 1 else fingerprint([view.digest for view in views]),
            weights_file=views[0].weights_file,
            width=sum(view.width for view in views),
            views=views,
        )

    def key(self) -> list[dict[str, Any]]:
        return [view.key() for view in self.views]

    def at(self, weights: Path | None) -> Self:
        """Told where its weights are now."""
        if weights and len(self.views) > 1:
            raise UsageError("--weights holds one backbone's weights, and this run joins several. Leave it out.")
        return (
            self.of([self.views[0].model_copy(update={"weights_file": str(weights.absolute())})]) if weights else self
        )


class Start(Stored):
    """The earlier run whose model a run started from."""

    run: str
    label: str  # what tables call it
    digest: str  # of its model's file
    settings: dict[str, Any]  # those that its network was built with
    source_free: bool  # the new run saw no source image, and has the earlier one's judge


class Record(Stored):
    format: int = FORMAT
    id: str
    method: str
    title: str | None = None  # a plug-in's name in tables
    code: str  # a hash of the revisions and the recipe
    plugin: str | None = None  # the digest of its file and of those that it imports
    head: str | None = None  # a built-in method that can rebuild the saved head; None if only the plug-in can
    start: Start | None = None
    tune: str
    seed: int
    backbone: Backbone
    settings: dict[str, Any]
    overrides: dict[str, Any]
    trial: int = 0  # of a search; the first is the recipe, and so an ordinary run
    drawn: list[str] = []  # the overrides that the trial drew

    benchmark: str
    tasks: list[str] = []  # of a benchmark of the user's own, in order
    from_features: bool = False  # a domain was a feature matrix
    source: str
    target: str
    subset: str
    split_seed: int | None
    n_source: int
    n_holdout: int = 0  # of the source's images
    n_target: int
    source_classes: list[str]
    target_classes: list[str]
    stranger_classes: list[str] = []  # the target's that the source lacks
    data: str  # a hash of the images and their labels

    warnings: list[str] = []  # about what was read

    device: str
    precision: str
    world_size: int
    created: str = ""
    versions: dict[str, str] = {}
    hardware: dict[str, Any] = {}

    @property
    def frozen(self) -> bool:
        return self.tune == "head"

    @property
    def source_free(self) -> bool:
        return bool(self.start and self.start.source_free)


class Result(Stored):
    seconds: StrictFloat
    evaluations: list[dict[str, StrictInt | StrictFloat | None]] = Field(min_length=1)
    digests: dict[str, str] = {}  # SHA-256 of the model, the judge and the predictions


def read_record(stored: dict[str, Any]) -> Record:
    return Record.model_validate(_from_format1(stored) if stored["format"] == 1 else stored)


def _from_format1(stored: dict[str, Any]) -> dict[str, Any]:
    """It had one view, and Sieve's frozen head had another shape."""
    view, head = stored["backbone"], stored.get("head")
    if head == "sieve":
        head = FORMAT1_SIEVE if stored["tune"] == "head" else "source-only"
    held_out = stored["n_source"] - stored.get("problem", stored)["n_source"]
    return stored | {"backbone": view | {"views": [view] * ("width" in view)}, "head": head, "n_holdout": held_out}
