"""`airhf_vit_base` beside a model of TransReID's shape, at 256x128."""

import tempfile
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks.peers import TransReidShape, bare_forward, plain_vit
from benchmarks.timing import generated_images, race
from torchreid_occ import Embedder, build, build_loss, create_model
from torchreid_occ.config_file import load_config
from torchreid_occ.hardware import Hardware
from torchreid_occ.images import read_batch
from torchreid_occ.training.engine import Objective

CONFIGS = {"airhf_vit_base": "airhf_market", "airhf_vit_base, lean": "airhf_lean"}


def _settings(best: Hardware) -> list[tuple[Hardware, int, int]]:
    """Each precision, with the batch size and how many batches one timing takes."""
    batch, batches = (16, 1) if best.device.type == "cpu" else (64, 8)
    return [(Hardware(best.device, precision), batch, batches) for precision in dict.fromkeys(["fp32", best.precision])]


def _repeated(work: Callable[[], Any], times: int) -> Callable[[], None]:
    def run() -> None:
        for _ in range(times):
            work()

    return run


def inference(best: Hardware) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths, peer, vit = generated_images(folder, 64), TransReidShape(), plain_vit()
        options = {name: load_config(config).model.options for name, config in CONFIGS.items()}
        ours = {name: create_model("airhf_vit_base", pretrained=False, **each) for name, each in options.items()}
        for hardware, batch, batches in _settings(best):
            contenders = {
                "TransReID's shape, bare forward": _repeated(bare_forward(peer, hardware, batch), batches),
                "plain ViT-B, bare forward": _repeated(bare_forward(vit, hardware, batch), batches),
            }
            for name, model in ours.items():
                embed = Embedder(model, device=str(hardware.device), precision=hardware.precision, batch_size=batch)
                if hardware.device.type != "cpu":  # here, decoding can be the slower half
                    pixels = read_batch(paths[:batch], 256, 128)
                    contenders[f"{name}, pixels to vectors"] = _repeated(partial(embed.runtime, pixels), batches)
                contenders[f"{name}, files to vectors"] = partial(embed, paths[: batch * batches])
            race(f"inference in {hardware.precision}, batch {batch}", contenders, batch * batches, "images")


def training(best: Hardware) -> None:
    for hardware, batch, batches in _settings(best):
        steps = {"TransReID's shape": peer_step(TransReidShape(), hardware, batch)}
        steps |= {name: _our_step(config, hardware, batch) for name, config in CONFIGS.items()}
        contenders = {name: _repeated(step, batches) for name, step in steps.items()}
        race(f"training step in {hardware.precision}, batch {batch}", contenders, batch * batches, "images", rounds=2)


def peer_step(model: torch.nn.Module, hardware: Hardware, batch: int) -> Callable[[], None]:
    model.to(hardware.device).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, weight_decay=1e-4)
    objective = Objective(build_loss("identity"), build_loss("soft_triplet"))
    images = torch.randn(batch, 3, 256, 128, device=hardware.device)
    identities = torch.arange(batch, device=hardware.device) // 4

    def step() -> None:
        with hardware.autocast():
            outputs = model(images)
        optimizer.zero_grad()
        objective(outputs, identities)["loss"].backward()
        optimizer.step()

    return step


def _our_step(name: str, hardware: Hardware, batch: int) -> Callable[[], Any]:
    config = load_config(name, {"model.pretrained": False, "train.lr": 1e-4})
    no_data: Any = SimpleNamespace(train_loader=None, test_loader=None)
    engine = build.engine(config, no_data, build.model(config, 751)[0], hardware)
    pixels, identities = torch.randint(256, (batch, 256, 128, 3), dtype=torch.uint8), torch.arange(batch) // 4
    if hardware.device.type == "cuda":  # as our loader gives them
        pixels, identities = pixels.pin_memory(), identities.pin_memory()
    return partial(engine.forward_backward, {"img": pixels, "pid": identities})
