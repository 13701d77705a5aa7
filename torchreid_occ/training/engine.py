"""torchreid's engine with mixed precision, compilation, DDP and per-step schedules."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from torchreid_occ import host
from torchreid_occ.console import progress
from torchreid_occ.errors import UserError
from torchreid_occ.hardware import Hardware, world_size
from torchreid_occ.images import Normalise
from torchreid_occ.kernels import train_linears_with_onednn
from torchreid_occ.losses import weighted_loss
from torchreid_occ.training.schedule import WarmupCosine


@dataclass(frozen=True)
class Objective:
    """With no `triplet`, the model returns logits alone; with one, logits and features."""

    identity: nn.Module
    triplet: nn.Module | None = None
    weight_x: float = 1.0
    weight_t: float = 1.0

    def __call__(self, outputs: Any, identities: Tensor) -> dict[str, Tensor]:
        logits, features = (outputs, None) if self.triplet is None else outputs
        terms = {}
        if self.triplet is not None and features is not None and self.weight_t:
            terms["loss_t"] = weighted_loss(self.triplet, features, identities)
        if self.weight_x:
            terms["loss_x"] = weighted_loss(self.identity, logits, identities)
        terms["loss"] = self.weight_t * terms.get("loss_t", 0) + self.weight_x * terms.get("loss_x", 0)  # type: ignore[assignment]
        first = logits if isinstance(logits, Tensor) else logits[0]
        return terms | {"acc": 100 * (first.argmax(1) == identities).float().mean()}


def diverged(epoch: int) -> UserError:
    return UserError(
        f"The loss turned NaN in epoch {epoch + 1}, so the run stopped; its last checkpoint is kept. "
        "Lower train.lr or set precision fp32, with a new data.save_dir."
    )


class FastEngine(host.engine.Engine):
    """Takes uint8 batches from our loader, or normalised ones from torchreid's. A step never waits for the device."""

    def __init__(
        self,
        datamanager: Any,
        model: nn.Module,
        optimizer: Optimizer,
        scheduler: Any,
        objective: Objective,
        hardware: Hardware,
        normalise: Normalise | None = None,
        compiled: bool = False,
        some_unused: bool = False,
    ) -> None:
        super().__init__(datamanager, use_gpu=hardware.device.type == "cuda")
        self.model, self.optimizer, self.scheduler = model, optimizer, scheduler
        self.register_model("model", model, optimizer, scheduler)
        self.objective, self.hardware = objective, hardware
        self.normalise = (normalise or Normalise()).to(hardware.device)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self._frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
        if hardware.device.type == "cpu" and hardware.precision == "fp32" and not compiled:
            train_linears_with_onednn(model)
        self._forward: Any = model
        if world_size() > 1:
            self._forward = DistributedDataParallel(model, find_unused_parameters=some_unused)
        if compiled:
            self._forward = torch.compile(self._forward, dynamic=False)

    def train(self, print_freq: int = 10, fixbase_epoch: int = 0, open_layers: Any = None) -> None:
        """One epoch."""
        self.set_model_mode("train")
        self.two_stepped_transfer_learning(self.epoch, fixbase_epoch, open_layers)
        for parameter in self._frozen:  # torchreid has just thawed everything
            parameter.requires_grad = False
        steps, first = len(self.train_loader), getattr(self.train_loader, "first_step", 0)
        totals: dict[str, Any] = {}
        label = f"Epoch {self.epoch + 1}/{self.max_epoch}"
        with progress(None, label, "step", total=self.max_epoch * steps, initial=self.epoch * steps + first) as bar:
            for step, batch in enumerate(self.train_loader, first):
                if isinstance(self.scheduler, WarmupCosine):
                    self.scheduler.move_to(self.epoch + (step + 0.5) / steps)
                totals = {name: totals.get(name, 0) + value for name, value in self.forward_backward(batch).items()}
                bar.update()
                if (step + 1) % print_freq == 0 or step + 1 == steps:
                    means = {name: float(total) / (step + 1 - first) for name, total in totals.items()}
                    self._log(means, self.epoch * steps + step)
                    bar.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
        self.update_lr()

    def forward_backward(self, data: dict[str, Any]) -> dict[str, Tensor]:
        images, identities = (t.to(self.hardware.device, non_blocking=True) for t in self.parse_data_for_train(data))
        if images.dtype == torch.uint8:
            images = self.normalise(images)
        with self.hardware.autocast():
            outputs = self._forward(images)
        terms = self.objective(outputs, identities)
        self.optimizer.zero_grad()
        self.scaler.scale(terms["loss"]).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return {name: value.detach() for name, value in terms.items()}

    def _log(self, means: dict[str, float], step: int) -> None:
        if not torch.tensor(means["loss"]).isfinite():
            raise diverged(self.epoch)
        if self.writer is not None:
            for name, value in {**means, "lr": self.get_current_lr()}.items():
                self.writer.add_scalar(f"Train/{name}", value, step)
