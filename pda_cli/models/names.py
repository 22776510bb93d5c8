"""What backbones are called. Importing this loads no torch."""

from pda_cli.errors import UsageError

RESNET50 = "resnet50"
SMALL_CNN = "small-cnn"  # the only backbone with no pretrained weights
CLIP = "hf-hub:timm/vit_base_patch32_clip_224.openai"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
CLIP_B16 = "hf-hub:timm/vit_base_patch16_clip_224.openai"
DINOV2_B = "vit_base_patch14_dinov2.lvd142m"
OWN_DATA = "clip-b16+dinov2-b"

TIMM_NAMES = {RESNET50: "resnet50.tv_in1k"}
SPELLINGS = {"clip": CLIP, "clip-b16": CLIP_B16, "dinov2": DINOV2, "dinov2-b": DINOV2_B}
SPELLINGS |= {theirs: ours for ours, theirs in TIMM_NAMES.items()}
DOWNLOAD_MEGABYTES = {RESNET50: 103, CLIP: 605, CLIP_B16: 599, DINOV2: 88, DINOV2_B: 346}


def view_names(text: str) -> list[str]:
    """The names in `A+B`, as runs record them."""
    names = [name.strip() if ":" in name else name.strip().lower() for name in text.split("+")]  # hub names keep case
    names = [SPELLINGS.get(name, name) for name in names]
    if "" in names or len(set(names)) < len(names):
        raise UsageError(f"A backbone is one name, or different names joined by +, as in clip+dinov2, not {text!r}.")
    return names
