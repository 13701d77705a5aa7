"""What a model costs to run."""

import time

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from torchreid_occ.evaluation.protocol import Encoder


def parameter_count(model: nn.Module) -> int:
    """Without the classifiers, whose size depends on the training set."""
    return sum(tensor.numel() for name, tensor in model.named_parameters() if not name.startswith("classifier"))


def gmacs(model: nn.Module, height: int, width: int) -> float:
    """Billions of multiply-adds for one image. The counter sees attention only in its MATH form."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model.eval()(torch.zeros(1, 3, height, width))
    return counter.get_total_flops() / 2e9


def images_per_second(encoder: Encoder, batch: int = 16, seconds: float = 1.0) -> float:
    """From decoded pixels to features."""
    pixels = np.random.default_rng(0).integers(256, size=(batch, encoder.height, encoder.width, 3), dtype=np.uint8)
    encoder.features(pixels)
    times: list[float] = []
    while sum(times) < seconds or len(times) < 3:
        started = time.perf_counter()
        encoder.features(pixels)
        times.append(time.perf_counter() - started)
    return batch / float(np.median(times))
