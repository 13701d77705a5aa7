"""A pretrained timm ViT, laid out for person crops."""

from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from torchreid_occ.errors import UserError
from torchreid_occ.models.blocks import Readout, SelfAttention
from torchreid_occ.models.options import VitOptions

Grid = tuple[int, int]
# One shape for every input size and stride: torchreid's loaders drop a tensor of another shape and go on.
STORED_GRID = 16, 8


class Backbone(nn.Module):
    """The patch embedding, every block but the last, and the last one as a `Readout`."""

    input_scale: Tensor
    input_shift: Tensor
    to_grid: Tensor

    def __init__(self, vit: Any, options: VitOptions) -> None:
        super().__init__()
        self.width: int = vit.embed_dim
        self.stride = options.stride
        self.patch_embed: nn.Conv2d = vit.patch_embed.proj
        self.patch_embed.stride = (self.stride, self.stride)
        self.grid = self.grid_for(options.height, options.width)
        self.cls_token = vit.cls_token
        self.pos_embed = nn.Parameter(_resample(vit.pos_embed.detach(), vit.patch_embed.grid_size, STORED_GRID))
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
        patch = self.patch_embed.kernel_size[0]
        if min(height, width) < patch:
            raise UserError(f"Images must be at least {patch}x{patch} pixels; got {height}x{width}.")
        return (height - patch) // self.stride + 1, (width - patch) // self.stride + 1

    def embed(self, images: Tensor) -> tuple[Tensor, Grid]:
        """(B, 3, H, W) to the class token and the patch tokens in raster order, (B, 1 + N, D), and their grid."""
        grid = self.grid_for(images.shape[2], images.shape[3])
        patches = self.patch_embed(torch.addcmul(self.input_shift, images, self.input_scale)).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(images.shape[0], -1, -1), patches], 1)
        return tokens + self._positions(grid), grid

    def _positions(self, grid: Grid) -> Tensor:
        if grid == STORED_GRID:
            return self.pos_embed
        matrix = self.to_grid if grid == self.grid else _resampling_matrix(grid).to(self.to_grid)
        with torch.autocast(matrix.device.type, enabled=False):
            return matrix @ self.pos_embed


def _resampling_matrix(grid: Grid) -> Tensor:
    """Resampling is linear, and as a product it trains fast and exports as a constant."""
    return _resample(torch.eye(1 + STORED_GRID[0] * STORED_GRID[1])[None], STORED_GRID, grid)[0]


def _resample(pos_embed: Tensor, old: Grid, new: Grid) -> Tensor:
    return resample_abs_pos_embed(pos_embed, list(new), list(old))
