"""AIRHF-Net: AL-WIE layers for the global feature, and LHE for the local ones."""

from typing import Any

import torch
from torch import Tensor, nn

from torchreid_occ.models.alwie import AlWie, select, token_scores
from torchreid_occ.models.backbone import Backbone, Grid
from torchreid_occ.models.base import ReidModel
from torchreid_occ.models.lhe import Lhe
from torchreid_occ.models.options import AirhfOptions


class AirhfNet(ReidModel):
    new_layers = ("classifier", "alwie", "lhe.class_offsets")

    def __init__(self, backbone: Backbone, options: AirhfOptions, num_classes: int, loss: str) -> None:
        super().__init__(backbone, options, num_classes, loss, options.local_parts if options.lhe else 0)
        self.keep_rate = options.keep_rate
        self.select_layers = tuple(options.select_layers)
        self.select_score = options.select_score
        self.lhe = Lhe(backbone, options.lhe_depth, options.local_parts) if options.lhe else None
        self.alwie = None
        if options.alwie:
            windows = [max(1, round(size / backbone.stride)) for size in options.window_sizes]
            self.alwie = nn.ModuleList(map(AlWie, backbone.blocks, windows))

    def current_options(self) -> dict[str, Any]:
        return {**super().current_options(), "keep_rate": self.keep_rate}

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor | None, Grid]:
        if self.alwie is None:
            return super().encode(images)
        tokens, grid = self.backbone.embed(images)
        prefix = self.backbone.prefix
        patches, kept = tokens[:, prefix:], None
        for number, (block, layer) in enumerate(zip(self.backbone.blocks, self.alwie, strict=True), 1):
            # Dropped tokens keep their last value on the grid, where the windows still see them.
            leading, current = tokens[:, :prefix], tokens[:, prefix:]
            patches = current if kept is None else patches.scatter(1, _wide(kept, tokens), current)
            if number in self.select_layers:
                everything = torch.cat([leading, patches], 1)
                kept = select(token_scores(block, everything, self.select_score, prefix), self.keep_rate)
                tokens = torch.cat([leading, patches.gather(1, _wide(kept, tokens))], 1)
            tokens = layer(block, tokens, patches, grid)
        return tokens, kept, grid

    def features(self, images: Tensor, views: int) -> tuple[Tensor, Tensor | None]:
        tokens, _, _ = self.encode(images)
        return self.backbone.readout(tokens), None if self.lhe is None else self.lhe(tokens)


def _wide(positions: Tensor, tokens: Tensor) -> Tensor:
    return positions[..., None].expand(-1, -1, tokens.shape[2])
