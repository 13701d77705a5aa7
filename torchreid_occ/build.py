"""From a `Config` to the objects that it describes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from torchreid_occ import host
from torchreid_occ.checkpoint import ModelCard, Weights, build_network, load_state
from torchreid_occ.config import Config
from torchreid_occ.data.augmentation import Augmentation, known_transforms, needs_bank
from torchreid_occ.data.catalog import Catalog
from torchreid_occ.data.loader import FORKED_WORKERS, BatchLoader, ImageCache, TrainingBatches
from torchreid_occ.data.mining import mine
from torchreid_occ.data.obstacles import Obstacles
from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.data.odas import Odas
from torchreid_occ.data.sampler import IDENTITY_SAMPLERS, EpochSampler, build_sampler
from torchreid_occ.data.splits import Record, numbered
from torchreid_occ.data.stock import training_items
from torchreid_occ.errors import UserError, first_line, unknown
from torchreid_occ.evaluation.protocol import Protocol
from torchreid_occ.hardware import Hardware, world_size
from torchreid_occ.images import IMAGENET_MEAN, IMAGENET_STD, Normalise
from torchreid_occ.losses import build_loss
from torchreid_occ.models import MODEL_NAMES, parse_options, refuse_views
from torchreid_occ.models.pretrained import timm_network
from torchreid_occ.training.engine import FastEngine, Objective
from torchreid_occ.training.feed import Feed
from torchreid_occ.training.parameters import check_layers, parameter_groups
from torchreid_occ.training.schedule import WarmupCosine


def check_training(config: Config) -> None:
    """Refuse keys that are each valid but do not go together."""
    data, name, triplet = config.data, config.model.name, config.loss.triplet
    card(config)
    if "paired_views" in known_transforms(data.transforms) and name not in MODEL_NAMES:
        raise refuse_views(name)
    if config.loss.name == "triplet":
        if triplet.weight_t and (
            config.sampler.train_sampler not in IDENTITY_SAMPLERS or config.sampler.num_instances < 2
        ):
            raise UserError(
                "The triplet loss needs several images of each person in a batch. Set sampler.train_sampler "
                "RandomIdentitySampler, with sampler.num_instances 2 or more."
            )
        if not triplet.weight_x and (config.train.fixbase_epoch or not triplet.weight_t):
            raise UserError("Nothing would train: loss.triplet.weight_x is 0, with weight_t 0 or train.fixbase_epoch.")
    if config.sampler.spread_cameras and config.sampler.train_sampler not in IDENTITY_SAMPLERS:
        raise UserError("sampler.spread_cameras needs sampler.train_sampler MultiBranchSampler.")
    if len(set(data.sources)) < len(data.sources):
        raise UserError(f"data.sources names a dataset twice: {data.sources}.")
    if data.combineall and (both := set(data.sources) & set(data.targets)):
        raise UserError(f"data.combineall trains on the test images of '{both.pop()}', so it cannot be a target.")
    if config.train.start_epoch >= config.train.max_epoch:
        raise UserError(f"train.start_epoch {config.train.start_epoch} leaves no epoch before train.max_epoch.")
    if config.sgd.nesterov and (config.sgd.dampening or not config.sgd.momentum):
        raise UserError("sgd.nesterov needs sgd.momentum above 0 and sgd.dampening 0.")
    if config.test.visrank:
        raise UserError("test.visrank goes with test.evaluate True. A training run's report.html has ranked results.")
    if config.engine == "stock" and (world_size() > 1 or config.train.compile or config.precision in ("bf16", "fp16")):
        raise UserError("The stock engine runs one uncompiled process in fp32. Set engine fast for anything else.")


def hardware(config: Config) -> Hardware:
    device = "cpu" if config.device == "auto" and not config.use_gpu else config.device
    if config.engine != "stock":
        return Hardware.choose(device, config.precision)
    chosen = Hardware.choose(device, "fp32")
    return Hardware.choose("cpu", "fp32") if chosen.device.type == "mps" else chosen  # it knows only CUDA and the CPU


def catalog(config: Config) -> Catalog:
    stock_options = {
        "market1501_500k": config.market1501.use_500k_distractors,
        "cuhk03_labeled": config.cuhk03.labeled_images,
        "cuhk03_classic_split": config.cuhk03.classic_split,
    }
    return Catalog(config.data.root, config.data.split_id, config.data.test_share, stock_options)


def protocol(config: Config) -> Protocol:
    return Protocol(sorted({1, *config.test.ranks}), config.test.rerank, config.cuhk03.use_metric_cuhk03)


def card(config: Config) -> ModelCard:
    data, name = config.data, config.model.name
    if name not in host.MODELS:
        raise unknown("model", name, host.MODELS)
    if name not in MODEL_NAMES:
        distance = "cosine" if config.test.normalize_feature else config.test.dist_metric
        return ModelCard(name, config.model.options, data.height, data.width, data.norm_mean, data.norm_std, distance)
    if (data.norm_mean, data.norm_std) != (IMAGENET_MEAN, IMAGENET_STD):
        raise UserError(f"{name} converts from ImageNet's statistics itself. Remove data.norm_mean and data.norm_std.")
    options = parse_options(name, _model_options(config)).model_dump(exclude={"backbone_file", "resnet_file"})
    return ModelCard(name, options, data.height, data.width)


def _model_options(config: Config) -> dict[str, Any]:
    size = {"height": config.data.height, "width": config.data.width} if config.model.name in MODEL_NAMES else {}
    return size | config.model.options


def model(config: Config, num_classes: int, resuming: bool = False) -> tuple[nn.Module, frozenset[int]]:
    """The network at its starting weights, and what those were trained on."""
    torch.manual_seed(config.train.seed)
    name, start = config.model.name, "" if resuming else config.model.load_weights
    weights = None
    if start.startswith("timm:"):
        weights = Weights(card(config), timm_network(start[5:], True, "model.load_weights").state_dict())
    elif start:
        weights = Weights.load(start, card(config))
    pretrained = config.model.pretrained and not resuming and not start
    network = build_network(name, num_classes, config.loss.name, pretrained, _model_options(config))
    if weights:
        load_state(network, weights.state, f"{name} (from {start})", config.train.new_layers)
    if config.train.fixbase_epoch:
        check_layers(network, config.train.open_layers, "train.open_layers")
    if config.train.staged_lr or config.train.new_lr_mult != 1:
        check_layers(network, config.train.new_layers, "train.new_layers")
    if name not in MODEL_NAMES:
        _check_input_size(network, config)
    return network, weights.trained_on if weights else frozenset()


def _check_input_size(network: nn.Module, config: Config) -> None:
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, config.data.height, config.data.width))
    except (AssertionError, RuntimeError) as error:
        size = f"data.height {config.data.height} and data.width {config.data.width}"
        raise UserError(f"{config.model.name} does not take {size}: {first_line(error)}") from None


def optimizer(config: Config, network: nn.Module) -> Optimizer:
    train, sgd, betas = config.train, config.sgd, (config.adam.beta1, config.adam.beta2)
    groups = parameter_groups(
        network,
        train.lr,
        train.weight_decay,
        train.new_layers,
        new_factor=train.new_lr_mult,
        old_factor=train.base_lr_mult if train.staged_lr else 1,
        layer_decay=train.layer_decay,
        decay_all=train.optim != "adamw",
    )
    fused = config.engine != "stock"
    optimizers: dict[str, Any] = {
        "adam": partial(torch.optim.Adam, betas=betas, fused=fused),
        "amsgrad": partial(torch.optim.Adam, betas=betas, amsgrad=True, fused=fused),
        "adamw": partial(torch.optim.AdamW, betas=betas, fused=fused),
        # The fused SGD step cannot start the momentum of layers that thaw later.
        "sgd": partial(torch.optim.SGD, **sgd.model_dump(), fused=fused and not train.fixbase_epoch),
        "rmsprop": partial(torch.optim.RMSprop, momentum=sgd.momentum, alpha=config.rmsprop.alpha),
        "radam": partial(torch.optim.RAdam, betas=betas, decoupled_weight_decay=True),
    }
    return optimizers[train.optim](groups, lr=train.lr)


def scheduler(config: Config, chosen: Optimizer) -> Any:
    train = config.train
    if train.lr_scheduler == "warmup_cosine":
        return WarmupCosine(chosen, train.max_epoch, train.warmup_share)
    return host.optim.build_lr_scheduler(chosen, train.lr_scheduler, train.stepsize, train.gamma, train.max_epoch)


def sampler(config: Config, records: Sequence[Record]) -> EpochSampler:
    """`records` come from `combine_sources`, which puts the source's number before each identity."""
    sources = numbered(record.identity.partition("/")[0] for record in records).tolist()
    return build_sampler(
        config.sampler.train_sampler,
        training_items(records, sources),
        config.train.batch_size,
        config.sampler.num_instances,
        config.train.seed,
        config.sampler.spread_cameras,
        num_cams=config.sampler.num_cams,
        num_datasets=config.sampler.num_datasets,
    )


def augmentation(config: Config, training_images: Sequence[str]) -> Augmentation:
    names, bank = known_transforms(config.data.transforms), None
    if needs_bank(names):
        bank = OccluderBank.load(config.odas.bank) if config.odas.bank else mine(training_images)
    odas = Odas(config.sampler.num_instances, **config.odas.model_dump(exclude={"bank"}))
    return Augmentation(names, bank, odas, Obstacles(config.sampler.num_instances, **config.obstacles.model_dump()))


def feed(config: Config, order: EpochSampler, augment: Augmentation, device: torch.device) -> Feed:
    data = config.data
    workers = data.workers
    if workers < 0:
        workers = 0 if device.type == "cpu" else min(8, torch.get_num_threads())
    cache_gb = data.cache_gb if FORKED_WORKERS or not workers else 0
    images = ImageCache([item[0] for item in order.items], data.height, data.width, cache_gb)
    early = dict.fromkeys(range(int(data.early_share * config.train.max_epoch)), data.early_size)
    batches = BatchLoader(TrainingBatches(images, order, augment, early), workers, pin=device.type == "cuda")
    normalise = Normalise(data.norm_mean, data.norm_std) if config.engine == "stock" else None
    return Feed(batches, len({item[1] for item in order.items}), normalise, epoch=config.train.start_epoch)


def engine(config: Config, data: Feed, network: nn.Module, chosen: Hardware) -> Any:
    network.to(chosen.device)
    updater = optimizer(config, network)
    schedule = scheduler(config, updater)
    smooth, triplet = config.loss.softmax.label_smooth, config.loss.triplet
    metric_loss = build_loss(triplet.form, **{"margin": triplet.margin} if triplet.form == "triplet" else {})
    identity = build_loss("identity", label_smoothing=0.1 * smooth, margin=config.loss.softmax.margin)
    weights: dict[str, Any] = {"weight_t": triplet.weight_t, "weight_x": triplet.weight_x}
    if config.engine == "stock":
        shared = {"scheduler": schedule, "use_gpu": chosen.device.type == "cuda", "label_smooth": smooth}
        if config.loss.name == "softmax":
            stock = host.engine.ImageSoftmaxEngine(data, network, updater, **shared)
        else:
            stock = host.engine.ImageTripletEngine(data, network, updater, triplet.margin, **weights, **shared)
        # torchreid's own criteria stay, unless the config asks for one that it lacks.
        if triplet.form != "triplet":
            stock.criterion_t = metric_loss
        if config.loss.softmax.margin:
            stock.criterion = stock.criterion_x = identity
        return stock
    objective = Objective(identity) if config.loss.name == "softmax" else Objective(identity, metric_loss, **weights)
    return FastEngine(
        data,
        network,
        updater,
        schedule,
        objective,
        chosen,
        Normalise(config.data.norm_mean, config.data.norm_std),
        compiled=config.train.compile,
        some_unused=bool(config.train.fixbase_epoch) or not objective.weight_x or host.is_stock_model(network),
    )
