"""AIRHF-Net's local hierarchical encoder (eq. 20-25)."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from torchreid_occ.errors import UserError
from torchreid_occ.models.backbone import Backbone
from torchreid_occ.models.blocks import stretch


def parts_per_level(depth: int, parts: int) -> list[int]:
    """Doubling evenly from 1 to `parts`: four levels that end in four parts have 1, 2, 2 and 4."""
    doublings = math.log2(parts)
    if not doublings.is_integer():
        raise UserError(f"LHE halves its parts, so local_parts must be 1, 2, 4, 8 or 16; got {parts}.")
    return [2 ** round(doublings * level / (depth - 1)) for level in range(depth - 1)] + [parts]


class Lhe(nn.Module):
    """Each level splits the tokens further, and gives each part a class token guided by its parent's."""

    def __init__(self, backbone: Backbone, depth: int, parts: int) -> None:
        super().__init__()
        self.parts, self.prefix = parts_per_level(depth, parts), backbone.prefix
        first = len(backbone.blocks) - (depth - 1)
        self.blocks: Any = nn.ModuleList(copy.deepcopy(list(backbone.blocks)[first:]))
        self.readout = copy.deepcopy(backbone.readout)
        # Added to the parent's token, so that pretrained blocks get a class token of the kind they know.
        self.class_offsets = nn.ParameterList(torch.randn(count, 1, backbone.width) * 0.02 for count in self.parts)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, prefix + N, D) to the local features, (B, parts, D)."""
        classes, patches = tokens[:, None, :1], stretch(tokens[:, self.prefix :], self.parts[-1])
        for level, block in enumerate(self.blocks):
            encoded = block(self._sequences(level, classes, patches)).unflatten(0, (-1, self.parts[level]))
            classes, patches = encoded[:, :, :1], encoded[:, :, 2:].flatten(1, 2)
        return self.readout(self._sequences(len(self.blocks), classes, patches)).unflatten(0, (-1, self.parts[-1]))

    def _sequences(self, level: int, parents: Tensor, patches: Tensor) -> Tensor:
        """Eq. 24: [new class token, parent's class token, the part's tokens], with the parts in the batch."""
        count = self.parts[level]
        guides = parents[:, :, None].expand(-1, -1, count // parents.shape[1], -1, -1).flatten(1, 2)
        parts = patches.unflatten(1, (count, -1))
        return torch.cat([guides + self.class_offsets[level], guides, parts], 2).flatten(0, 1)
