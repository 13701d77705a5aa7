"""Status lines and progress bars. They go to stderr, from the first process only, and leave stdout to results."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from torchreid_occ.hardware import is_first_process


def say(message: str) -> None:
    if is_first_process():
        tqdm.write(message, file=sys.stderr)


def progress(items: Iterable[Any] | None, label: str, unit: str = "image", **options: Any) -> Any:
    """A bar with the time left. Work that ends within a second shows none; a log file gets few updates."""
    interval = 0.2 if sys.stderr.isatty() else 2
    return tqdm(items, label, unit=unit, delay=1, mininterval=interval, disable=not is_first_process(), **options)
