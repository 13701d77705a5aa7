"""Timing several contenders in turn, so that a change in the machine's pace touches them all."""

import ctypes
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

from torchreid_occ.data.generated import write_dataset
from torchreid_occ.report.tables import as_text


class Cost(NamedTuple):
    seconds: float
    peak_gb: float
    """Above what was in use before the call: on the GPU where one was used, and otherwise of the process."""
    result: Any


def measure(work: Callable[[], Any], trim: bool = False) -> Cost:
    """`trim` first hands freed memory back to the system, so that all that `work` needs is counted."""
    if trim and psutil.LINUX:
        ctypes.CDLL(None).malloc_trim(0)
    process, done, cuda = psutil.Process(), threading.Event(), torch.cuda.is_initialized()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    if cuda:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    on_gpu = torch.cuda.memory_allocated() if cuda else 0
    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    result = work()
    if cuda:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    done.set()
    on_gpu = torch.cuda.max_memory_allocated() - on_gpu if cuda else 0
    return Cost(seconds, (on_gpu or max(*sizes, process.memory_info().rss) - sizes[0]) / 1e9, result)


def race(title: str, contenders: Mapping[str, Callable[[], Any]], items: int, unit: str, rounds: int = 3) -> list[Any]:
    """Prints each one's median rate and its ratio to the first, the peer. With no `rounds`, the warm-up is timed."""
    first = {name: measure(work, trim=True) for name, work in contenders.items()}
    later = [{name: measure(work).seconds for name, work in contenders.items()} for _ in range(rounds)]
    times = {name: statistics.median([each[name] for each in later] or [first[name].seconds]) for name in contenders}
    peer = next(iter(times.values()))
    rows = [
        [name, f"{seconds:.3f}", items / seconds, f"{peer / seconds:.2f}x", f"{first[name].peak_gb:.2f}"]
        for name, seconds in times.items()
    ]
    print(as_text([[title, "seconds", f"{unit}/s", "ratio", "peak GB"], *rows]), flush=True)
    return [cost.result for cost in first.values()]


def generated_images(folder: str, people: int) -> list[str]:
    """Eight JPEGs of each person at Market-1501's 128x64, in an `occluded_duke` under `folder`."""
    write_dataset(Path(folder, "Occluded_Duke"), train_ids=people, test_ids=4, shots=8)
    return sorted(map(str, Path(folder).glob("Occluded_Duke/bounding_box_train/*")))
