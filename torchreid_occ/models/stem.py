"""TransReID-SSL's IBN convolution stem (ICS), under the names that its files use."""

import torch
from torch import Tensor, nn

STEM_CHANNELS, STEM_STRIDE = 64, 2


class InstanceBatchNorm(nn.Module):
    """The first half of the channels is normalised within each image, and the second over the batch."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.IN, self.BN = nn.InstanceNorm2d(channels // 2, affine=True), nn.BatchNorm2d(channels // 2)

    def forward(self, maps: Tensor) -> Tensor:
        first, second = maps.chunk(2, 1)
        return torch.cat([self.IN(first), self.BN(second)], 1)


def ibn_stem() -> nn.Sequential:
    """(B, 3, H, W) to (B, 64, H / 2, W / 2)."""
    stem = nn.Sequential()
    for channels, kernel, stride, norm in (
        (3, 7, STEM_STRIDE, InstanceBatchNorm),
        (STEM_CHANNELS, 3, 1, InstanceBatchNorm),
        (STEM_CHANNELS, 3, 1, nn.BatchNorm2d),
    ):
        convolution = nn.Conv2d(channels, STEM_CHANNELS, kernel, stride, kernel // 2, bias=False)
        stem += nn.Sequential(convolution, norm(STEM_CHANNELS), nn.ReLU(inplace=True))
    return stem
