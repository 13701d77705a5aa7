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
from torchreid_occ.training.engine import Objective

CONFIGS = {"airhf_vit_base": "airhf_market", "airhf_vit_base, lean": "airhf_lean"}


def _settings(hardware: Hardware) -> list[tuple[Hardware, int]]:
    batch = 16 if hardware.device.type == "cpu" else 64
    return [(Hardware(hardware.device, precision), batch) for precision in dict.fromkeys(["fp32", hardware.precision])]


def inference(best: Hardware) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths, peer, vit = generated_images(folder, 8), TransReidShape(), plain_vit()
        options = {name: load_config(config).model.options for name, config in CONFIGS.items()}
        ours = {name: create_model("airhf_vit_base", pretrained=False, **each) for name, each in options.items()}
        for hardware, batch in _settings(best):
            contenders = {
                "TransReID's shape, bare forward": bare_forward(peer, hardware, batch),
                "plain ViT-B, bare forward": bare_forward(vit, hardware, batch),
            }
            for name, model in ours.items():
                embed = Embedder(model, device=str(hardware.device), precision=hardware.precision, batch_size=batch)
                contenders[f"{name}, files to vectors"] = partial(embed, paths[:batch])
            race(f"inference in {hardware.precision}, batch {batch}", contenders, batch, "images")


def training(best: Hardware) -> None:
    for hardware, batch in _settings(best):
        contenders = {"TransReID's shape": peer_step(TransReidShape(), hardware, batch)}
        contenders |= {name: _our_step(config, hardware, batch) for name, config in CONFIGS.items()}
        race(f"training step in {hardware.precision}, batch {batch}", contenders, batch, "images", rounds=2)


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
    pixels = torch.randint(256, (batch, 256, 128, 3), dtype=torch.uint8)
    return partial(engine.forward_backward, {"img": pixels, "pid": torch.arange(batch) // 4})
