"""Everything around the model: whole epochs, the input pipeline, and listing a dataset."""

import contextlib
import io
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
import torch
import torchreid

from benchmarks.timing import generated_images, measure, race
from torchreid_occ import build
from torchreid_occ.config_file import load_config
from torchreid_occ.data.catalog import Catalog
from torchreid_occ.data.checks import inspect
from torchreid_occ.hardware import Hardware
from torchreid_occ.images import Normalise
from torchreid_occ.models import ReidModel
from torchreid_occ.report.tables import as_text
from torchreid_occ.workflows.train import train, training_records

TINY = {"vit_tiny": "vit_market", "airhf_vit_tiny": "airhf_market", "dafe_vit_tiny": "dafe_market"}


def _generated(folder: str) -> dict[str, Any]:
    return {"data.root": folder, "data.sources": "occluded_duke", "data.targets": [], "model.pretrained": False}


def epoch(hardware: Hardware) -> None:
    """The function behind `tools/main.py`. The second epoch is timed, and the first warms up."""
    rows: list[list[object]] = [["second epoch at 256x128", "images/s", "outside the passes", "stock engine", "ratio"]]
    people = 8 if hardware.device.type == "cpu" else 400
    with tempfile.TemporaryDirectory() as folder:
        images = len(generated_images(folder, people))
        for model, config in TINY.items():
            keys = _generated(folder) | {"model.name": model, "train.max_epoch": 2, "device": str(hardware.device)}
            ours, passes = _second_epoch(load_config(config, keys | {"data.save_dir": f"{folder}/{model}"}))
            stock, _ = _second_epoch(
                load_config(config, keys | {"data.save_dir": f"{folder}/s{model}", "engine": "stock"})
            )
            rows.append([model, images / ours, f"{1 - passes / ours:.1%}", images / stock, f"{stock / ours:.2f}x"])
    print(as_text(rows))


def _second_epoch(config: Any) -> tuple[float, float]:
    """Its seconds, and those of them inside the model's forward and backward passes."""
    passes: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = function(*args, **kwargs)
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            passes.append(time.perf_counter() - started)
            return result

        return call

    with (
        patch.object(ReidModel, "forward", timed(ReidModel.forward)),
        patch.object(torch.Tensor, "backward", timed(torch.Tensor.backward)),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        first, second = train(config)["epochs"]
    return second["seconds"] - first["seconds"], sum(passes[len(passes) // 2 :])


def input_pipeline(hardware: Hardware) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = generated_images(folder, 200)
        with contextlib.redirect_stdout(io.StringIO()):
            stock = torchreid.data.ImageDataManager(folder, "occluded_duke", workers=0, use_gpu=False)
        # torchreid's own dataset class, so that it reads the files its own way.
        items = stock.train_loader.dataset.train
        dataset = torchreid.data.ImageDataset(items, items, items, transform=stock.transform_tr, verbose=False)
        contenders = {"torchreid, flip only": partial(deque, torch.utils.data.DataLoader(dataset, 32, True), 0)}
        config = load_config("airhf_market", _generated(folder))
        sampler, augmentation = build.sampler(config, training_records(config)), build.augmentation(config, paths)
        feed, normalise = build.feed(config, sampler, augmentation, torch.device("cpu")), Normalise()
        contenders["ours: flip, pad_crop, odas"] = partial(deque, feed, 0)
        contenders["the same, normalised on this core"] = lambda: deque((normalise(b["img"]) for b in feed), 0)
        race("one core, 256x128", contenders, len(paths), "images")


def listing(hardware: Hardware) -> None:
    """Market-1501's number of files, and ten times that. The files are links to a few generated images."""
    rows: list[list[object]] = [["files", "list and check, s", "again from the cache, s", "peak GB"]]
    for count in (32_217, 322_170):
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, XDG_CACHE_HOME=folder):
            paths, crops = generated_images(folder, 50), Path(folder, "crops")
            crops.mkdir()
            for number in range(count):
                os.link(paths[number % len(paths)], crops / f"{number // 20}_c{number % 6}_{number}.jpg")
            first, again = (measure(lambda path=str(crops): inspect(Catalog().open(path))[1]) for _ in range(2))
            rows.append([count, first.seconds, again.seconds, f"{first.peak_gb:.2f}"])
    print(as_text(rows))
