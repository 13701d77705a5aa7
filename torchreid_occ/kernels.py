"""Matrix products through oneDNN. For fp32, PyTorch's default path leaves AVX-512 unused on AMD processors."""

import platform

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
ONEDNN_LAYERS = ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"
"""With AVX2 alone, a network's layers are faster on the default path."""


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for fp32 tensors on the CPU, with no gradient."""
    if not ONEDNN:
        return F.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _OneDnnLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.device.type != "cpu" or inputs.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        rows = inputs.reshape(-1, self.in_features).to_mkldnn()
        return torch.ops.aten.mkldnn_linear(rows, self.weight, self.bias).to_dense().view(*inputs.shape[:-1], -1)


def train_linears_with_onednn(model: nn.Module) -> None:
    """In place. The parameters and their names stay as they are."""
    if not ONEDNN_LAYERS:
        return
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _OneDnnLinear
