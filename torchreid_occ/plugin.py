"""Puts our models, datasets, transforms and sampler into torchreid. Stock names keep their stock behaviour."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from torchreid_occ import host
from torchreid_occ.data.augmentation import OUR_TRANSFORMS, Augmentation, known_transforms, needs_bank
from torchreid_occ.data.benchmarks import BENCHMARKS
from torchreid_occ.data.catalog import Catalog
from torchreid_occ.data.checks import checked
from torchreid_occ.data.mining import mine
from torchreid_occ.data.obstacles import Obstacles
from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.data.odas import Odas
from torchreid_occ.data.sampler import MultiBranchSampler
from torchreid_occ.data.splits import no_training_split
from torchreid_occ.data.stock import AugmentingCollate, ListedImages, stock_lists
from torchreid_occ.errors import UserError
from torchreid_occ.files import PathLike
from torchreid_occ.images import Normalise
from torchreid_occ.models import MODEL_NAMES, ReidModel, create_model, refuse_views
from torchreid_occ.torch_file import allow_numpy_scalars

Stock = Callable[..., Any]


def register() -> None:
    allow_numpy_scalars()
    for name in MODEL_NAMES:
        host.MODELS[name] = partial(_model_builder, name)
    for name in BENCHMARKS.keys() - host.DATASETS.keys():
        host.data.register_image_dataset(name, type(name, (NamedDataset,), {"source": name}))
    host.wrap(host.models, "build_model", _build_model)
    host.wrap(host.datamanager, "build_train_sampler", _build_train_sampler)
    host.wrap(host.data.ImageDataManager, "__init__", _init_data_manager)
    host.wrap(host.engine.Engine, "register_model", _register_model)


def register_dataset(name: str, path: PathLike, test_share: float = 0.3) -> None:
    """Make a folder or CSV of your own a source or target of torchreid's `ImageDataManager`."""
    if name in host.DATASETS:
        raise UserError(f"The dataset name '{name}' is taken. Choose another.")
    if not (source := Path(path).expanduser().absolute()).exists():
        raise UserError(f"There is no folder or CSV file at {path}.")
    attributes = {"source": str(source), "test_share": test_share}
    host.data.register_image_dataset(name, type(name, (NamedDataset,), attributes))


class NamedDataset(ListedImages):
    source: str
    test_share = 0.3

    def __init__(self, root: PathLike = "", split_id: int = 0, mode: str = "train", **options: Any) -> None:
        splits = Catalog(str(root), split_id, self.test_share).open(self.source, as_source=mode == "train")
        if mode == "train" and not splits.train:
            raise no_training_split(self.source)
        splits = checked(splits, with_train=mode == "train", quiet=mode == "gallery")
        if mode != "train":
            options["combineall"] = False
        super().__init__(*stock_lists(splits), mode=mode, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        # These classes are made at run time, so a spawned loader worker could not import one.
        return partial(ListedImages, verbose=False), ([], [], []), vars(self)


def _model_builder(name: str, use_gpu: bool = True, **arguments: Any) -> torch.nn.Module:
    return create_model(name, **arguments)


def _build_model(stock: Stock, name: str, *args: Any, **kwargs: Any) -> Any:
    if name in MODEL_NAMES and not args:
        kwargs.setdefault("num_classes", 751)
    return stock(name, *args, **kwargs)


def _build_train_sampler(
    stock: Stock, items: Any, train_sampler: str, batch_size: int = 32, num_instances: int = 4, **kwargs: Any
) -> Any:
    if train_sampler == "MultiBranchSampler":
        return MultiBranchSampler(items, batch_size, num_instances, seed=torch.initial_seed() % 2**32)
    return stock(items, train_sampler, batch_size=batch_size, num_instances=num_instances, **kwargs)


def _init_data_manager(stock: Stock, manager: Any, *args: Any, occluders: PathLike = "", **kwargs: Any) -> None:
    """torchreid skips transform names that it does not know, so ours are added as the loader's collate step."""
    bound = inspect.signature(stock).bind(manager, *args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    transforms, sources = _as_list(given["transforms"]), _as_list(given["sources"])
    targets = _as_list(given["targets"]) or sources
    ours = [name.lower() for name in transforms if get_close_matches(name.lower(), OUR_TRANSFORMS, cutoff=0.85)]
    if not ours and not any(issubclass(host.DATASETS.get(name, object), NamedDataset) for name in sources):
        return stock(manager, *args, **kwargs)

    known_transforms(transforms)
    if (given["norm_mean"] is None) != (given["norm_std"] is None):
        raise UserError("Give norm_mean and norm_std together: torchreid ignores one alone.")
    if given["combineall"] and set(sources) & set(targets):
        raise UserError("combineall trains on a source's test images, so that source cannot be a target.")
    bank = OccluderBank.load(occluders) if occluders else None
    stock(manager, *args, **kwargs)

    loader = manager.train_loader
    items = loader.dataset.train
    collate = None
    if ours:
        if needs_bank(ours) and not bank:
            bank = mine([item[0] for item in items])
        augmentation = Augmentation(ours, bank, Odas(given["num_instances"]), Obstacles(given["num_instances"]))
        normalise = Normalise() if given["norm_mean"] is None else Normalise(given["norm_mean"], given["norm_std"])
        collate = AugmentingCollate(augmentation, normalise)
    # Made anew, because summing two sources loses a dataset's image reader and its k_tfm.
    images = ListedImages(items, [], [], transform=manager.transform_tr, k_tfm=given["k_tfm"], verbose=False)
    manager.gives_views = "paired_views" in ours
    manager.train_loader = DataLoader(
        images,
        loader.batch_size,
        sampler=loader.sampler,
        num_workers=loader.num_workers,
        collate_fn=collate,
        pin_memory=loader.pin_memory,
        drop_last=True,
    )


def _register_model(
    stock: Stock, engine: Any, name: str = "model", model: Any = None, optim: Any = None, sched: Any = None
) -> None:
    bare = model.module if isinstance(model, torch.nn.DataParallel) else model
    if getattr(engine.datamanager, "gives_views", False) and host.is_stock_model(bare):
        raise refuse_views(type(bare).__name__)
    if isinstance(bare, ReidModel) and optim is not None and sched is None:
        sched = torch.optim.lr_scheduler.StepLR(optim, 1, gamma=1)  # with none, torchreid trains and then fails to save
    stock(engine, name, model, optim, sched)


def _as_list(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])
