"""Image-text models, through open_clip."""

from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pda_cli.console import track

TEXT_BATCH = 256


class _NoRandomStart(TorchFunctionMode):
    """Drawing CLIP's 150 million starting weights takes longer than loading the real ones over them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.nn.init.kaiming_uniform_, torch.nn.init.normal_, Tensor.uniform_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def is_image_text(name: str) -> bool:
    """timm and open_clip share the `hf-hub:` and `local-dir:` forms. Only open_clip's models have its configuration."""
    if ":" not in name:
        return False
    import open_clip

    try:
        return "text_cfg" in open_clip.get_model_config(name)
    except FileNotFoundError:
        return False


def native_size(name: str) -> object:
    """The size that it was trained at."""
    import open_clip

    return open_clip.get_model_config(name)["vision_cfg"].get("image_size", 224)


def create(name: str, image_size: int, state: dict[str, Tensor] | None, pretrained: bool) -> Any:
    import open_clip

    download = pretrained and state is None
    # Unless they are required, open_clip answers missing weights with random ones.
    with _NoRandomStart() if pretrained else nullcontext():
        model = open_clip.create_model(
            name, load_weights=download, require_pretrained=download, force_image_size=image_size
        )
    if state is not None:
        open_clip.model.resize_pos_embed(state, model)
        model.load_state_dict(state)
    return model.eval()


@torch.inference_mode()
def embed_texts(name: str, model: Any, texts: list[str]) -> Tensor:
    """Unit rows. It may shorten the model's context, so `model` serves no other purpose afterwards."""
    import open_clip

    tokens = open_clip.get_tokenizer(name)(texts)
    if type(model) is open_clip.CLIP and model.attn_mask is not None and model.text_pool_type == "argmax":
        # Attention is causal and the text is read at its end token, so the padding, most of the work, changes nothing.
        length = int(tokens.argmax(1).max()) + 1
        tokens, model.attn_mask = tokens[:, :length], model.attn_mask[:length, :length]
        model.positional_embedding = torch.nn.Parameter(model.positional_embedding[:length])
    batches = tokens.split(TEXT_BATCH)
    return F.normalize(torch.cat([model.encode_text(rows) for rows in track(batches, "Class names", len(batches))]))
