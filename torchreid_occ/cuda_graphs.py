"""CUDA graphs. Our models launch many small kernels, and a fast GPU runs them sooner than Python can start them."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Recorder:
    """Its recordings share their working memory, so each one's outputs hold only until the next replay."""

    def __init__(self, device: torch.device) -> None:
        gc.collect()  # an old graph, freed in the middle of a recording, would spoil it
        self.device, self.stream, self.pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()


class Recording:
    """The GPU work of `function` on inputs of these shapes. It must have run on such inputs once before."""

    def __init__(self, recorder: Recorder, function: Callable[..., Any], *inputs: Tensor) -> None:
        self.inputs = [tensor.to(recorder.device, copy=True) for tensor in inputs]
        self.graph = torch.cuda.CUDAGraph()
        # A loader pins memory on another thread meanwhile, which the default mode forbids.
        recording = torch.cuda.graph(self.graph, recorder.pool, recorder.stream, capture_error_mode="thread_local")
        with torch.cuda.device(recorder.device), recording:
            self.outputs = function(*self.inputs)

    def __call__(self, *inputs: Tensor) -> Any:
        """Inputs with fewer rows fill the first ones."""
        for fixed, given in zip(self.inputs, inputs, strict=True):
            fixed[: len(given)].copy_(given, non_blocking=True)
        self.graph.replay()
        return self.outputs
