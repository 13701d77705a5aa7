"""Exported models beside their peers, and a gallery of a million."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchreid

from benchmarks.peers import TransReidShape, bare_forward
from benchmarks.timing import generated_images, race
from torchreid_occ import Embedder, Gallery, create_model
from torchreid_occ.checkpoint import ModelCard, Weights
from torchreid_occ.hardware import Hardware
from torchreid_occ.inference.export import export


def openvino(best: Hardware) -> None:
    hardware = Hardware.choose("cpu")
    osnet = torchreid.models.build_model("osnet_x1_0", 1, pretrained=False)
    frame = np.random.default_rng(0).integers(256, size=(1080, 1920, 3), dtype=np.uint8)
    boxes = [[90 * number, 300, 90 * number + 100, 560] for number in range(20)]
    with tempfile.TemporaryDirectory() as folder:
        paths = generated_images(folder, 2)
        for name, peer_name, peer in (
            ("airhf_vit_base", "TransReID's shape", TransReidShape()),
            ("airhf_vit_tiny", "OSNet x1.0", osnet),
        ):
            model = create_model(name, pretrained=False)
            export(Weights.of(model, ModelCard.of(model)), Path(folder, "model.xml"))
            embedders = {"OpenVINO": Embedder.load(Path(folder, "model.xml")), "PyTorch": Embedder(model, device="cpu")}
            for title, count, call in (
                ("16 files", 16, lambda embed: embed(paths)),
                ("one crop", 1, lambda embed: embed(frame[:260, :100])),
                ("a frame of 20 boxes", 20, lambda embed: embed.embed_boxes(frame, boxes, "bgr")),
            ):
                contenders = {f"{peer_name}, bare forward": bare_forward(peer, hardware, count)}
                contenders |= {f"{name}, {runtime}": partial(call, embed) for runtime, embed in embedders.items()}
                race(f"{title}, {hardware.precision}", contenders, count, "images", rounds=5)


def index(hardware: Hardware, size: int = 1_000_000, queries: int = 200) -> None:
    """Generated vectors: 20 of each person, with the falling spectrum that projected ones have."""
    torch.manual_seed(0)
    people, spectrum = torch.randn(size // 20, 256), torch.arange(1, 257) ** -0.5
    vectors = people[torch.randint(len(people), (size + queries,))]
    vectors = torch.nn.functional.normalize(vectors.add_(torch.randn_like(vectors), alpha=0.6).mul_(spectrum)).numpy()
    galleries = {"exact": Gallery("generated", 256), "approximate": Gallery("generated", 256)}
    for gallery in galleries.values():
        gallery.add(list(map(str, range(size))), vectors[:size])
    galleries["approximate"].make_approximate()

    def search(gallery: Gallery) -> list[set[str]]:
        return [{match.name for match in gallery.search(query[None])[0]} for query in vectors[size:]]

    contenders = {name: partial(search, gallery) for name, gallery in galleries.items()}
    exact, found = race(f"{size:,} x 256, one query at a time", contenders, queries, "queries", rounds=0)
    print(f"recall@10 {np.mean([len(a & b) / 10 for a, b in zip(exact, found, strict=True)]):.3f}")
