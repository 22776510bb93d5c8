"""Repeating a step as one CUDA graph, so that the GPU never waits for Python to launch its kernels."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
WARM_UP = 2  # ordinary calls first, in which cuDNN chooses its kernels and optimisers make their state


class Replay(Generic[T]):
    """Calls `work`, which must keep its shapes, read nothing back, and change tensors only in place.

    After the first few calls its Python no longer runs, and what it returned is refilled.
    """

    def __init__(self, work: Callable[..., T]) -> None:
        self.work, self.calls = work, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, *tensors: Tensor) -> T:
        self.calls += 1
        if self.calls <= WARM_UP:
            # A capture cannot use the default stream, and its warm-up must use the stream that it will.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.work(*tensors)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if self.calls == WARM_UP + 1:
            self.inputs = [torch.empty_like(tensor) for tensor in tensors]
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.result = self.work(*self.inputs)
        for held, tensor in zip(self.inputs, tensors, strict=True):
            held.copy_(tensor)
        self.graph.replay()
        return self.result
