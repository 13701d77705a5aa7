"""A pretrained timm ViT, laid out for person crops."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from torchreid_occ.errors import UserError
from torchreid_occ.models.blocks import Readout, SelfAttention
from torchreid_occ.models.options import VitOptions
from torchreid_occ.models.stem import STEM_STRIDE

Grid = tuple[int, int]
# One shape for every input size and stride: torchreid's loaders drop a tensor of another shape and go on.
STORED_GRID = 16, 8


class Backbone(nn.Module):
    """The patch embedding, every block but the last, and the last one as a `Readout`.

    A sequence starts with `prefix` tokens that are not patches: the class token, then any registers or part tokens.
    """

    input_scale: Tensor
    input_shift: Tensor
    to_grid: Tensor

    def __init__(self, vit: Any, options: VitOptions) -> None:
        super().__init__()
        self.width: int = vit.embed_dim
        self.patch: int = vit.patch_embed.patch_size[0]
        self.stride = options.stride or self.patch
        self.stem = getattr(vit.patch_embed, "conv", None)
        stem_stride = 1 if self.stem is None else STEM_STRIDE
        if not 4 <= self.stride <= self.patch or self.stride % stem_stride:
            even = "" if self.stem is None else "even and "
            raise UserError(f"The stride of this backbone must be {even}from 4 to {self.patch}; got {self.stride}.")
        self.patch_embed: nn.Conv2d = vit.patch_embed.proj
        self.patch_embed.stride = (self.stride // stem_stride,) * 2
        self.grid = self.grid_for(options.height, options.width)
        self.prefix: int = vit.num_prefix_tokens
        self.cls_token, self.registers = vit.cls_token, vit.reg_token
        positions = vit.pos_embed.detach()
        if vit.no_embed_class:
            positions = F.pad(positions, (0, 0, 1, 0))
        self.pos_embed = nn.Parameter(_resample(positions, vit.patch_embed.grid_size, STORED_GRID))
        self.register_buffer("to_grid", _resampling_matrix(self.grid), persistent=False)
        self.blocks: Any = nn.Sequential(*vit.blocks[:-1])
        for block in self.blocks:
            block.attn = SelfAttention(block.attn)
        self.readout = Readout(vit.blocks[-1], vit.norm)
        # torchreid normalises with ImageNet's statistics, and these weights expect their own.
        given_mean, given_std, mean, std = torch.tensor(
            [IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, vit.pretrained_cfg["mean"], vit.pretrained_cfg["std"]]
        ).view(4, 3, 1, 1)
        self.register_buffer("input_scale", given_std / std)
        self.register_buffer("input_shift", (given_mean - mean) / std)

    def grid_for(self, height: int, width: int) -> Grid:
        if min(height, width) < self.patch:
            raise UserError(f"Images must be at least {self.patch}x{self.patch} pixels; got {height}x{width}.")
        if self.stem is not None:  # it pads an odd side
            height, width = height + height % 2, width + width % 2
        return (height - self.patch) // self.stride + 1, (width - self.patch) // self.stride + 1

    def embed(self, images: Tensor) -> tuple[Tensor, Grid]:
        """(B, 3, H, W) to the prefix and the patch tokens in raster order, (B, prefix + N, D), and their grid."""
        batch, grid = images.shape[0], self.grid_for(images.shape[2], images.shape[3])
        images = torch.addcmul(self.input_shift, images, self.input_scale)
        patches = self.patch_embed(images if self.stem is None else self.stem(images)).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(batch, -1, -1), patches], 1) + self._positions(grid)
        if self.registers is not None:
            tokens = torch.cat([tokens[:, :1], self.registers.expand(batch, -1, -1), tokens[:, 1:]], 1)
        return tokens, grid

    def _positions(self, grid: Grid) -> Tensor:
        if grid == STORED_GRID:
            return self.pos_embed
        with torch.autocast(self.to_grid.device.type, enabled=False):
            matrix = self.to_grid if grid == self.grid else _resampling_matrix(grid, self.to_grid.device)
            return matrix.to(self.to_grid) @ self.pos_embed


def _resampling_matrix(grid: Grid, device: torch.device | None = None) -> Tensor:
    """Resampling is linear, and as a product it trains fast and exports as a constant."""
    return _resample(torch.eye(1 + STORED_GRID[0] * STORED_GRID[1], device=device)[None], STORED_GRID, grid)[0]


def _resample(pos_embed: Tensor, old: Grid, new: Grid) -> Tensor:
    return resample_abs_pos_embed(pos_embed, list(new), list(old))
