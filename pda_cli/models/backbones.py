"""Building a view's network, and knowing which weights it holds."""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pda_cli.console import say
from pda_cli.errors import PdaError, UsageError, nearest
from pda_cli.files import cache_home, file_digest, fingerprint, read_json, unless_read_only, write_json
from pda_cli.models import image_text
from pda_cli.models.names import DOWNLOAD_MEGABYTES, SMALL_CNN, SPELLINGS, TIMM_NAMES
from pda_cli.runs.record import FEATURES, View

IMAGENET_PREPROCESSING = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}

POSITIONS = re.compile("pos_embed|positional_embedding|rel_pos|relative_position")


class Built(NamedTuple):
    module: nn.Module  # from images to features
    preprocessing: dict[str, Any]  # fields of a View
    classifier: nn.Module | None = None  # the pretrained one
    image_text: nn.Module | None = None  # both towers
    resized: bool = False  # its position embeddings were resampled for another image size


def identify(name: str, image_size: int, weights: Path | None = None, download: bool = True) -> View:
    """The answer is noted on disk, so that a run on cached features never imports timm or asks the network."""
    note = _note_path(name, image_size, weights)
    try:
        return View.model_validate(read_json(note))
    except (OSError, ValueError):
        if not download and not weights and name != SMALL_CNN:
            _check_name(TIMM_NAMES.get(name, name))
            unknown = {"weights_file": None, "digest": "", "width": 1, "has_classifier": True}
            return View.model_validate({"name": name, "image_size": image_size, **unknown, **IMAGENET_PREPROCESSING})
        if name in DOWNLOAD_MEGABYTES and not weights:
            say(f"Loading {name}. Its first use downloads {DOWNLOAD_MEGABYTES[name]} MB.")
        view = _describe(name, image_size, weights, _pretrained(name, image_size, weights, None))
        with unless_read_only():
            write_json(note, view.model_dump())
        return view


def load(view: View) -> Built:
    """The network with the weights that were recorded."""
    if view.name == FEATURES:
        raise UsageError("This run was trained on features of unknown origin, so it takes a feature file, not images.")
    weights = Path(view.weights_file) if view.weights_file else None
    built = _pretrained(view.name, view.image_size, weights, view.text)
    # Format 1's digests cover resampled tensors too.
    if view.digest != _digest(built) and view.digest != _digest(built._replace(resized=False)):
        with unless_read_only():
            _note_path(view.name, view.image_size, weights).unlink(missing_ok=True)
        raise PdaError(f"The weights of {view.name} are no longer the ones that were recorded. Train again.")
    return built


def architecture(view: View) -> nn.Module:
    """The feature extractor with arbitrary weights, for a saved model to fill."""
    return _create(view.name, view.image_size, view.text, None, pretrained=False).module


def _existing(weights: Path) -> Path:
    if not weights.is_file():
        raise UsageError(f"The weights file {weights} does not exist. Say where it is with --weights.")
    return weights


def _note_path(name: str, image_size: int, weights: Path | None) -> Path:
    origin = [str(weights.absolute()), file_digest(_existing(weights))] if weights else None
    return cache_home() / "views" / f"{fingerprint([name, image_size, origin, list(View.model_fields)])[:24]}.json"


def _pretrained(name: str, image_size: int, weights: Path | None, text: bool | None) -> Built:
    """With `text` unknown, the hub is asked."""
    state = _read_weights(_existing(weights)) if weights else None
    try:
        return _create(name, image_size, image_text.is_image_text(name) if text is None else text, state, True)
    except PdaError:
        raise
    except Exception as error:  # the hubs and loaders raise many kinds
        cause = str(error).strip()[:400]
        if weights:
            raise PdaError(f"The weights in {weights} do not fit {name}: {cause}") from error
        raise PdaError(
            f"Could not get pretrained weights for {name}: {cause}\n"
            "Check the network, or download them yourself and give them with --backbone NAME --weights FILE."
        ) from error


def _describe(name: str, image_size: int, weights: Path | None, built: Built) -> View:
    try:
        with torch.no_grad():
            width = built.module.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"{name} cannot take images of {image_size} px ({error}). Set another image_size.") from error
    return View(
        name=name,
        image_size=image_size,
        weights_file=str(weights.absolute()) if weights else None,
        digest=_digest(built),
        width=width,
        has_classifier=isinstance(built.classifier, nn.Linear) and built.classifier.weight.shape == (1000, width),
        text=built.image_text is not None,
        transformer=any("Attention" in type(layer).__name__ for layer in built.module.modules()),
        file_digest=file_digest(weights) if weights else None,
        **built.preprocessing,
    )


def _digest(built: Built) -> str:
    """It leaves out what was computed on loading, whose last bits depend on the processor."""
    digest = hashlib.sha256()
    for key, tensor in sorted((built.image_text or built.module).state_dict().items()):
        if not (built.resized and POSITIONS.search(key)):
            digest.update(key.encode())
            digest.update(tensor.flatten().numpy().data)
    return digest.hexdigest()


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


def _create(name: str, image_size: int, text: bool, state: dict[str, Tensor] | None, pretrained: bool) -> Built:
    # Building draws random numbers. A fixed seed keeps small-cnn the same, and the fork keeps the run's own stream.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if text:
            return _open_clip(name, image_size, state, pretrained)
        if name == SMALL_CNN:
            module = _small_cnn()
            if state is not None:
                module.load_state_dict(state)
            return Built(module, IMAGENET_PREPROCESSING)
        if name == "alexnet":
            return _alexnet(state, pretrained)
        return _timm(TIMM_NAMES.get(name, name), image_size, state, pretrained)


def _open_clip(name: str, image_size: int, state: dict[str, Tensor] | None, pretrained: bool) -> Built:
    model = image_text.create(name, image_size, state, pretrained)
    preprocessing = {key: model.visual.preprocess_cfg[key] for key in ("mean", "std", "interpolation")}
    return Built(
        model.visual,
        preprocessing | {"crop": 1.0},
        image_text=model,
        resized=image_text.native_size(name) != image_size,
    )


def _small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 16, 1), (16, 32, 2), (32, 64, 2)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten())


def _alexnet(state: dict[str, Tensor] | None, pretrained: bool) -> Built:
    """Features are fc7's, as in the SAN paper."""
    from torchvision.models import AlexNet_Weights, alexnet

    model = alexnet()
    if pretrained:
        url = AlexNet_Weights.IMAGENET1K_V1.url
        model.load_state_dict(
            state if state is not None else torch.hub.load_state_dict_from_url(url, check_hash=True, weights_only=True)
        )
    return Built(model, IMAGENET_PREPROCESSING, model.classifier.pop(6))


def _check_name(name: str) -> None:
    import timm

    if ":" in name or name == "alexnet":
        return
    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        known = [*timm.list_pretrained(), *timm.list_models(), *SPELLINGS, "alexnet", SMALL_CNN]
        raise UsageError(f"Unknown backbone {name!r}; the nearest is {nearest(name, known)!r}.")


def _timm(name: str, image_size: int, state: dict[str, Tensor] | None, pretrained: bool) -> Built:
    import timm

    _check_name(name)
    options: dict[str, Any] = {}
    if ":" not in name:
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
    preprocessing = {key: model.pretrained_cfg[key] for key in ("mean", "std", "interpolation")}
    preprocessing["crop"] = min(1.0, model.pretrained_cfg["crop_pct"])
    return Built(model, preprocessing, classifier, resized=model.pretrained_cfg["input_size"][-1] != image_size)
