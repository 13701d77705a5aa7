"""Linear warm-up, then cosine decay."""

import math

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class WarmupCosine(LRScheduler):
    """Stepped once an epoch, as torchreid does, it gives each epoch its midpoint's rate. `move_to` is finer."""

    def __init__(self, optimizer: Optimizer, epochs: int, warmup_share: float) -> None:
        self.epochs, self.warmup_share = epochs, warmup_share
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        return self._rates(self.last_epoch + 0.5)

    def move_to(self, epoch: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self._rates(epoch), strict=True):
            group["lr"] = rate

    def _rates(self, epoch: float) -> list[float | Tensor]:
        done = min(epoch / self.epochs, 1)
        if done < self.warmup_share:
            factor = done / self.warmup_share
        else:
            factor = (1 + math.cos(math.pi * (done - self.warmup_share) / (1 - self.warmup_share))) / 2
        return [rate * factor for rate in self.base_lrs]
