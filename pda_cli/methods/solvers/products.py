"""Choosing the library for a CPU's large float32 matrix products."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def quick_products() -> Iterator[None]:
    """On recent AMD processors oneDNN multiplies twice as fast as PyTorch's default library.

    Allowing bfloat16 is what sends a product there. Only AMX takes up that offer, so without it nothing is rounded.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    features, before = torch.cpu.get_capabilities(), matmul.fp32_precision
    if features.get("avx512_bf16") and not features.get("amx_bf16"):
        matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before
