"""AIRHF-Net's AL-WIE: window attention, association-aware token selection and interaction attention."""

import copy
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchreid_occ.models.backbone import Grid
from torchreid_occ.models.blocks import attend, attention_update, feed_forward, mean_attention, split_heads


@torch.no_grad()
def token_scores(block: Any, tokens: Tensor, score: str, prefix: int = 1) -> Tensor:
    """Eq. 6-7: alpha, or gamma = alpha * beta, of each patch token in (B, prefix + N, D), as (B, N)."""
    query, key, _ = split_heads(block.attn.qkv(block.norm1(tokens)), 3, block.attn.num_heads)
    attention = mean_attention(query, key)
    alpha, beta = attention[:, 0, prefix:], attention[:, prefix:, 0]
    return alpha * beta if score == "gamma" else alpha


def select(scores: Tensor, keep_rate: float) -> Tensor:
    """Eq. 8: the positions of the best tokens, in raster order, as (B, kept)."""
    kept = max(1, round(keep_rate * scores.shape[1]))
    return scores.topk(kept, sorted=False).indices.sort().values


class WindowTokens(nn.Module):
    """Eq. 3: a depthwise convolution, starting as an average, whose stride is its size."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.kernel = nn.Parameter(torch.ones(size, 1, size, width))

    def forward(self, patches: Tensor, grid: Grid) -> Tensor:
        """(B, N, D) to (B, windows, D). Windows at the far edges are smaller where the grid does not divide."""
        cells = self._tile(patches, grid)
        counts = self._tile(patches.new_ones(1, patches.shape[1], 1), grid).sum((2, 4)).flatten(1, 2)
        # Adding slices: OpenVINO takes ten times as long over `Tensor.sum`, and a CPU over conv2d's backward pass.
        columns = reduce(torch.add, (cells * self.kernel).chunk(self.size, 2))
        return reduce(torch.add, columns.chunk(self.size, 4)).flatten(1, 4) / counts

    def _tile(self, patches: Tensor, grid: Grid) -> Tensor:
        cells = patches.unflatten(1, grid)
        rows, columns = -grid[0] % self.size, -grid[1] % self.size
        if rows or columns:
            cells = F.pad(cells, (0, 0, 0, columns, 0, rows))
        return cells.unflatten(2, (-1, self.size)).unflatten(1, (-1, self.size))


class NormedProjection(nn.Module):
    """BN[linear(x)] of eq. 16-18, on (B, N, D)."""

    def __init__(self, width: int, narrow: int, affine: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(width, narrow, bias=False)
        self.norm = nn.BatchNorm1d(narrow, affine=affine)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(self.linear(tokens).flatten(0, 1)).unflatten(0, (-1, tokens.shape[1]))


class Interaction(nn.Module):
    """Eq. 16-19: each kept token attends to all the window tokens, through one narrow head."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(32, width // 12)
        self.query = NormedProjection(width, narrow, affine=True)
        # A shift of every key cancels in the softmax, and `out` can scale the values.
        self.key_value = NormedProjection(width, 2 * narrow, affine=False)
        self.out = nn.Linear(narrow, width, bias=False)
        self.gain = nn.Parameter(torch.zeros(narrow))

    def forward(self, tokens: Tensor, windows: Tensor) -> Tensor:
        context = attend(self.query(tokens)[:, None], *split_heads(self.key_value(windows), 2, 1))
        return self.out(context * self.gain)


class AlWie(nn.Module):
    """What one AL-WIE layer adds to a ViT block, whose attention weights both branches share."""

    def __init__(self, block: Any, window: int) -> None:
        super().__init__()
        width = block.attn.proj.in_features
        self.windows = WindowTokens(width, window)
        self.window_norm = copy.deepcopy(block.norm1)
        self.interaction = Interaction(width)

    def forward(self, block: Any, tokens: Tensor, patches: Tensor, grid: Grid) -> Tensor:
        """Update the prefix and kept `tokens`, (B, prefix + kept, D), given the whole grid's `patches`, (B, N, D)."""
        windows = self.windows(patches, grid)
        windows = windows + attention_update(block, self.window_norm(windows))  # eq. 4
        tokens = tokens + block.drop_path1(attention_update(block, block.norm1(tokens)))  # eq. 9-15
        return feed_forward(block, tokens + self.interaction(tokens, windows))
