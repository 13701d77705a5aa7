"""A model with its preprocessing inside: pixels in, features out."""

import torch.nn.functional as F
from torch import Tensor, nn

from torchreid_occ.checkpoint import ModelCard
from torchreid_occ.images import Normalise


class PixelsToFeatures(nn.Module):
    """uint8 RGB (B, H, W, 3) to fp32 (B, D)."""

    projection: Tensor | None

    def __init__(self, model: nn.Module, card: ModelCard, projection: Tensor | None = None) -> None:
        super().__init__()
        self.normalise = Normalise(card.mean, card.std)
        self.model = model
        self.register_buffer("projection", projection)
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.model(self.normalise(pixels)).float()
        if self.projection is None:
            return features
        return F.normalize(F.linear(F.normalize(features), self.projection).float())
