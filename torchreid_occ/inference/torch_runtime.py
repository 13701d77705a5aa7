"""Running a model in PyTorch, with its weights cast and packed once."""

import threading
from functools import cached_property

import numpy as np
import torch
from timm.layers import Mlp
from torch import Tensor, nn

from torchreid_occ.cuda_graphs import Recorder, Recording
from torchreid_occ.hardware import Hardware
from torchreid_occ.images import Pixels
from torchreid_occ.kernels import ONEDNN

RECORDED_BATCHES = (1, 2, 4, 8, 16, 24, 32, 48, 64)
"""Larger ones keep a GPU busy with no recording."""


class PackedLinear(nn.Module):
    """A linear layer in oneDNN's own layout, with the GELU that follows it fused in."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype, gelu: bool = False) -> None:
        super().__init__()
        self.dtype = dtype
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(dtype))
        self.offset = None if linear.bias is None else linear.bias.detach().to(dtype)
        self.after: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs.to(self.dtype), self.packed, self.offset, *self.after)


def _pack(module: nn.Module, dtype: torch.dtype) -> None:
    if isinstance(module, Mlp) and "GELU" in type(module.act).__name__:
        module.fc1, module.act = PackedLinear(module.fc1, dtype, gelu=True), nn.Identity()
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, PackedLinear(child, dtype))
        else:
            _pack(child, dtype)


class TorchRuntime:
    """Takes `network` over: it is changed in place, and cannot train afterwards."""

    def __init__(self, network: nn.Module, hardware: Hardware) -> None:
        self.hardware, self.precision = hardware, hardware.precision
        self.network = network.to(hardware.device).requires_grad_(False)
        native = hardware.precision in ("fp32", Hardware.choose("cpu").precision)
        if hardware.device.type == "cpu" and ONEDNN and native:
            _pack(self.network, hardware.dtype)

    def __call__(self, pixels: Pixels) -> np.ndarray:
        return self._features(torch.from_numpy(pixels).to(self.hardware.device)).cpu().numpy()

    def _features(self, pixels: Tensor) -> Tensor:
        with torch.inference_mode(), self.hardware.autocast():
            return self.network(pixels)

    def __str__(self) -> str:
        return f"PyTorch on {self.hardware}"


class ReplayedRuntime(TorchRuntime):
    """One of our models on a GPU. A batch of `size` images is padded to the next one that was recorded."""

    def __init__(self, network: nn.Module, hardware: Hardware, size: tuple[int, int], batch_size: int) -> None:
        super().__init__(network, hardware)
        for layer in self.network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.to(hardware.dtype)
        self._size, self._lock = size, threading.Lock()
        self._counts = sorted({min(count, batch_size) for count in RECORDED_BATCHES})

    def __call__(self, pixels: Pixels) -> np.ndarray:
        count = next((count for count in self._counts if count >= len(pixels)), None)
        if count is None or pixels.shape[1:3] != self._size:
            return super().__call__(pixels)
        with self._lock, torch.inference_mode():
            return self._recordings[count](torch.from_numpy(pixels))[: len(pixels)].cpu().numpy()

    @cached_property
    def _recordings(self) -> dict[int, Recording]:
        """All at the first call, so that no later one stalls, or meets another thread's use of the GPU."""
        recorder, recordings = Recorder(self.hardware.device), {}
        for count in reversed(self._counts):  # the smaller ones reuse the largest one's memory
            blank = torch.zeros(count, *self._size, 3, dtype=torch.uint8, device=self.hardware.device)
            self._features(blank)
            recordings[count] = Recording(recorder, self._features, blank)
        return recordings
