"""DAFE: a ViT and a ResNet shared by all views, with RFE and DAF."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from torchreid_occ.models.backbone import Backbone, Grid
from torchreid_occ.models.base import ReidModel
from torchreid_occ.models.blocks import stretch
from torchreid_occ.models.options import DafeOptions


class Rfe(nn.Module):
    """Eq. 3: two squeeze-and-excitation gates on the tokens, the second with biases."""

    def __init__(self, width: int, reduction: int = 16) -> None:
        super().__init__()
        narrow = width // reduction
        self.gates = nn.ModuleList(
            nn.Sequential(nn.Linear(width, narrow, bias), nn.ReLU(), nn.Linear(narrow, width, bias), nn.Sigmoid())
            for bias in (False, True)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        pooled = tokens.mean(1, keepdim=True)
        return tokens * (1 + self.gates[0](pooled).float() + self.gates[1](pooled))


class Lgaf(nn.Module):
    """Eq. 6: add `source` to `target`, the more the better they agree."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.part, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.gain = nn.Parameter(torch.zeros(width))

    def forward(self, target: Tensor, source: Tensor) -> Tensor:
        # Scaled as in attention, or the sigmoid saturates and its two projections stop learning.
        agreement = (self.part(source) * self.value(target)).sum(-1, keepdim=True) * target.shape[-1] ** -0.5
        return target + self.gain * (1 + agreement.sigmoid()) * self.query(source)


class Daf(nn.Module):
    """Eq. 4-5: the global feature enhances each local one, and each of those enhances it in turn."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_local, self.to_global = Lgaf(width), Lgaf(width)

    def forward(self, whole: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        """(B, D) and (B, parts, D) to the same shapes."""
        parts = self.to_local(parts, whole[:, None])
        for part in parts.unbind(1):
            whole = self.to_global(whole, part)
        return whole, parts


class Dafe(ReidModel):
    new_layers = ("classifier", "rfe", "daf", "resnet_projection")

    def __init__(self, backbone: Backbone, resnet: Any, options: DafeOptions, num_classes: int, loss: str) -> None:
        super().__init__(backbone, options, num_classes, loss, options.local_parts)
        self.resnet = resnet
        self.resnet_weight = options.resnet_weight
        if resnet is not None:
            self.resnet_projection = nn.Linear(resnet.num_features, backbone.width, bias=False)
        self.rfe = Rfe(backbone.width) if options.rfe else nn.Identity()
        self.local_readout = copy.deepcopy(backbone.readout)
        self.daf = Daf(backbone.width) if options.daf else None

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor | None, Grid]:
        tokens, kept, grid = super().encode(images)
        return self.rfe(tokens), kept, grid

    def features(self, images: Tensor, views: int) -> tuple[Tensor, Tensor]:
        tokens, _, _ = self.encode(images)
        whole = self.backbone.readout(tokens)
        if self.resnet is not None:
            pooled = self.resnet(images.contiguous(memory_format=torch.channels_last))
            whole = whole + self.resnet_weight * self.resnet_projection(pooled)
        batch = images.shape[0] // views
        parts = self._local_features(tokens[:batch])
        if self.daf is not None:
            enhanced, parts = self.daf(whole[:batch], parts)
            whole = torch.cat([enhanced, whole[batch:]]) if views > 1 else enhanced
        return whole, parts

    def _local_features(self, tokens: Tensor) -> Tensor:
        groups = stretch(tokens[:, self.backbone.prefix :], self.parts).unflatten(1, (self.parts, -1))
        classes = tokens[:, None, :1].expand(-1, self.parts, -1, -1)
        return self.local_readout(torch.cat([classes, groups], 2).flatten(0, 1)).unflatten(0, (-1, self.parts))
