"""Running a model in PyTorch, with its weights cast and packed once."""

import numpy as np
import torch
from timm.layers import Mlp
from torch import Tensor, nn

from torchreid_occ.hardware import Hardware
from torchreid_occ.images import Pixels
from torchreid_occ.kernels import ONEDNN_LAYERS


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
        if hardware.device.type == "cpu" and ONEDNN_LAYERS and native:
            _pack(self.network, hardware.dtype)

    def __call__(self, pixels: Pixels) -> np.ndarray:
        with torch.inference_mode(), self.hardware.autocast():
            return self.network(torch.from_numpy(pixels).to(self.hardware.device)).cpu().numpy()

    def __str__(self) -> str:
        return f"PyTorch on {self.hardware}"
