"""The models that ours are timed against, with random weights."""

import copy
from collections.abc import Callable
from typing import Any

import timm
import torch
from torch import Tensor, nn

from torchreid_occ.hardware import Hardware


def plain_vit() -> Any:
    return timm.create_model("vit_base_patch16_224", img_size=(256, 128), num_classes=0)


class TransReidShape(nn.Module):
    """timm blocks in the shape of TransReID's Occluded-Duke model: stride 11, and a jigsaw branch of four groups."""

    def __init__(self) -> None:
        super().__init__()
        self.vit = timm.create_model("vit_base_patch16_224", img_size=(22 * 16, 11 * 16), num_classes=0)
        self.vit.patch_embed = nn.Conv2d(3, 768, 16, stride=11)
        for block in self.vit.blocks:
            block.attn.fused_attn = False  # TransReID writes its attention out
        self.jigsaw = copy.deepcopy(self.vit.blocks[-1])
        self.heads = nn.ModuleList(nn.Sequential(nn.BatchNorm1d(768), nn.Linear(768, 751)) for _ in range(5))

    def forward(self, images: Tensor) -> Any:
        vit = self.vit
        patches = vit.patch_embed(images).flatten(2).mT
        tokens = vit.blocks[:-1](torch.cat([vit.cls_token.expand(len(images), -1, -1), patches], 1) + vit.pos_embed)
        groups = [self.jigsaw(torch.cat([tokens[:, :1], group], 1)) for group in tokens[:, 1:241].chunk(4, 1)]
        features = [vit.norm(each)[:, 0] for each in (vit.blocks[-1](tokens), *groups)]
        if self.training:
            return [head(each) for head, each in zip(self.heads, features, strict=True)], features
        return torch.cat(features, 1)


def bare_forward(model: nn.Module, hardware: Hardware, batch: int) -> Callable[[], Tensor]:
    """Eager PyTorch on a batch that is already normalised and on the device."""
    model, images = model.to(hardware.device).eval(), torch.randn(batch, 3, 256, 128, device=hardware.device)

    def forward() -> Tensor:
        with torch.no_grad(), hardware.autocast():
            return model(images)

    return forward
