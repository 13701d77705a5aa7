"""The only module that knows how torchreid's two releases are laid out, or touches their private names."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Cython evaluation")  # our own ranking needs no Cython
    import torchreid

_PREFIX = torchreid.models.__name__.removesuffix(".models")  # `torchreid.reid` on PyPI, `torchreid` on GitHub
_datasets = importlib.import_module(f"{_PREFIX}.data.datasets")

data: Any = torchreid.data
datamanager: Any = importlib.import_module(f"{_PREFIX}.data.datamanager")
engine: Any = torchreid.engine
metrics: Any = torchreid.metrics
models: Any = torchreid.models
optim: Any = torchreid.optim
utils: Any = torchreid.utils

MODELS: dict[str, Callable[..., Any]] = vars(models)["__model_factory"]
DATASETS: dict[str, Any] = vars(_datasets)["__image_datasets"]
VIDEO_DATASETS: dict[str, Any] = vars(_datasets)["__video_datasets"]


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route calls of `owner.name` through `wrapper(stock, *args, **kwargs)`, however often this is called."""
    current = getattr(owner, name)
    stock = getattr(current, "torchreid_stock", current)

    @functools.wraps(stock)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    wrapped.torchreid_stock = stock  # type: ignore[attr-defined]
    setattr(owner, name, wrapped)


def is_stock_model(model: object) -> bool:
    return type(model).__module__.startswith(f"{_PREFIX}.models.")


def junk_identities(dataset: Any) -> list[int]:
    return list(dataset._junk_pids)
