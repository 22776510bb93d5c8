"""Building backbones, and knowing which weights they hold."""

import hashlib
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pda_cli.errors import PdaError, UsageError, nearest
from pda_cli.files import cache_home, file_digest, fingerprint, read_json, write_json

ALIASES = {"resnet50": "resnet50.tv_in1k"}
SMALL_CNN = "small-cnn"  # the only backbone with no pretrained weights
IMAGENET_STATISTICS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@dataclass(frozen=True)
class Backbone:
    """A backbone's identity: enough to key its features, and to build it again."""

    name: str
    image_size: int
    weights_file: str | None
    digest: str  # of the weights
    width: int  # of the features
    mean: list[float]
    std: list[float]
    has_classifier: bool  # a linear one over ImageNet's 1,000 classes

    def key(self) -> dict[str, Any]:
        """What decides its output. Where the weights were read from does not."""
        return {name: value for name, value in asdict(self).items() if name != "weights_file"}

    def load(self) -> tuple[nn.Module, nn.Linear | None]:
        """The feature extractor and its pretrained classifier."""
        weights = Path(self.weights_file) if self.weights_file else None
        module, classifier, now = _build(self.name, self.image_size, weights)
        if now.digest != self.digest:
            _note_path(self.name, self.image_size, weights).unlink(missing_ok=True)
            raise PdaError(f"The weights of {self.name} are no longer the ones that were recorded. Train again.")
        return module, classifier

    def architecture(self) -> nn.Module:
        """The feature extractor with arbitrary weights, for a saved model to fill."""
        return _create(self.name, self.image_size, None, pretrained=False)[0]


def canonical(name: str) -> str:
    name = name.strip() if ":" in name else name.strip().lower()  # `hf-hub:` names keep their case
    return next((alias for alias, full in ALIASES.items() if name == full), name)


def identify(name: str, image_size: int, weights: Path | None = None) -> Backbone:
    """The answer is noted on disk, so that a run on cached features never imports timm or asks the network."""
    note = _note_path(name, image_size, weights)
    try:
        return Backbone(**read_json(note))
    except (FileNotFoundError, ValueError, TypeError):
        backbone = _build(name, image_size, weights)[2]
        write_json(note, asdict(backbone))
        return backbone


def _existing(weights: Path) -> Path:
    if not weights.is_file():
        raise UsageError(f"The weights file {weights} does not exist. Say where it is with --weights.")
    return weights


def _note_path(name: str, image_size: int, weights: Path | None) -> Path:
    origin = [str(weights.absolute()), file_digest(_existing(weights))] if weights else None
    return cache_home() / "backbones" / f"{fingerprint([name, image_size, origin])[:24]}.json"


def _build(name: str, image_size: int, weights: Path | None) -> tuple[nn.Module, nn.Linear | None, Backbone]:
    state = _read_weights(_existing(weights)) if weights else None
    try:
        module, classifier, (mean, std) = _create(name, image_size, state, pretrained=True)
    except PdaError:
        raise
    except Exception as error:  # the hubs and loaders raise many kinds
        cause = str(error).strip()[:400]
        if weights:
            raise PdaError(f"The weights in {weights} do not fit {name}: {cause}") from error
        raise PdaError(
            f"Could not get pretrained weights for {name}: {cause}\n"
            "Check the network, or download them yourself and give the file with --weights."
        ) from error
    try:
        with torch.no_grad():
            width = module.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"{name} cannot take images of {image_size} px ({error}). Set another image_size.") from error
    if not (isinstance(classifier, nn.Linear) and classifier.weight.shape == (1000, width)):
        classifier = None
    digest = hashlib.sha256()
    for key, tensor in sorted(module.state_dict().items()):
        digest.update(key.encode() + tensor.numpy().tobytes())
    file = str(weights.absolute()) if weights else None
    facts = Backbone(name, image_size, file, digest.hexdigest(), width, list(mean), list(std), classifier is not None)
    return module, classifier, facts


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        state: Any = (
            load_file(path) if path.suffix.lower() == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        )
        state = state.get("state_dict", state.get("model", state))
        return {key.removeprefix("module."): tensor for key, tensor in state.items()}
    except Exception as error:
        raise PdaError(
            f"{path} is not a .safetensors file or a plain PyTorch state dict ({type(error).__name__})."
        ) from error


def _create(
    name: str, image_size: int, state: dict[str, Tensor] | None, pretrained: bool
) -> tuple[nn.Module, nn.Module | None, tuple[list[float], list[float]]]:
    # Building draws random numbers. A fixed seed keeps small-cnn the same, and the fork keeps the run's own stream.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if name == SMALL_CNN:
            module = _small_cnn()
            if state is not None:
                module.load_state_dict(state)
            return module, None, IMAGENET_STATISTICS
        if name == "alexnet":
            return *_alexnet(state, pretrained), IMAGENET_STATISTICS
        return _timm(ALIASES.get(name, name), image_size, state, pretrained)


def _small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 16, 1), (16, 32, 2), (32, 64, 2)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten())


def _alexnet(state: dict[str, Tensor] | None, pretrained: bool) -> tuple[nn.Module, nn.Module]:
    """Features are fc7's, as in the SAN paper."""
    from torchvision.models import AlexNet_Weights, alexnet

    model = alexnet()
    if pretrained:
        url = AlexNet_Weights.IMAGENET1K_V1.url
        model.load_state_dict(
            state if state is not None else torch.hub.load_state_dict_from_url(url, check_hash=True, weights_only=True)
        )
    return model, model.classifier.pop(6)


def _timm(
    name: str, image_size: int, state: dict[str, Tensor] | None, pretrained: bool
) -> tuple[nn.Module, nn.Module | None, tuple[list[float], list[float]]]:
    import timm

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its advice on tokens is not the user's concern
    options: dict[str, Any] = {}
    if ":" not in name:
        if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
            known = [*timm.list_pretrained(), *timm.list_models(), "alexnet", SMALL_CNN]
            raise UsageError(f"Unknown backbone {name!r}; the nearest is {nearest(name, known)!r}.")
        config = timm.models.get_pretrained_cfg(name)
        if config and config.fixed_input_size:
            options["img_size"] = image_size
    model: Any = timm.create_model(name, pretrained=pretrained and state is None, **options)
    classifier = model.get_classifier()
    if state is not None:
        # timm adapts a state dict (position embeddings, older names), but checks it strictly only if its classifier
        # has the expected size. So a missing or different classifier is first replaced by a blank one.
        heads = model.pretrained_cfg.get("classifier") or ()
        prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
        blank = {key: tensor for key, tensor in model.state_dict().items() if key.startswith(prefixes)}
        if not blank or any(key not in state or state[key].shape != tensor.shape for key, tensor in blank.items()):
            state = {key: tensor for key, tensor in state.items() if not key.startswith(prefixes)} | blank
            classifier = None
        overlay = {"state_dict": state, "custom_load": False}
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
        classifier = None if classifier is None else model.get_classifier()
    model.reset_classifier(0)
    return model, classifier, (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
