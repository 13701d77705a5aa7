"""The config schema: every key of torchreid's `scripts/main.py`, with its default, and ours."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from torchreid_occ.images import IMAGENET_MEAN, IMAGENET_STD
from torchreid_occ.schema import Settings, Several, Share


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give the lower bound first")
    return bounds


Text = Annotated[str, Field(min_length=1)]
Side = Annotated[int, Field(ge=16, le=2048)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Area = Annotated[float, Field(gt=0, le=1)]
SamplerName = Literal[
    "RandomSampler",
    "SequentialSampler",
    "RandomIdentitySampler",
    "MultiBranchSampler",
    "RandomDomainSampler",
    "RandomDatasetSampler",
]


class Model(Settings):
    name: Text = "resnet50"
    """One of ours or torchreid's."""
    pretrained: bool = True
    """Start from ImageNet weights."""
    load_weights: str = ""
    """Start from a weights file, a checkpoint or `timm:NAME`. Only the classifier and `train.new_layers` may differ."""
    resume: str = ""
    """A checkpoint from elsewhere to go on from. A run resumes its own without this."""
    options: dict[str, Any] = {}
    """Options of our models, listed below."""


class Data(Settings):
    type: Literal["image", "video"] = "image"
    """Video is refused."""
    root: Text = "reid-data"
    """The folder that holds the benchmarks."""
    sources: Annotated[Several[Text], Field(min_length=1)] = ["market1501"]
    """What to train on: benchmark names, folders or CSV files."""
    targets: Several[Text] = ["market1501"]
    """What to test on, likewise."""
    workers: Annotated[int, Field(ge=-1)] = -1
    """Loader processes. -1 means none on a CPU, and up to 8 beside a GPU."""
    split_id: NonNegativeInt = 0
    """Which split of a dataset that has several. It also seeds the splits that we make."""
    height: Side = 256
    """Input height."""
    width: Side = 128
    """Input width."""
    combineall: bool = False
    """Train on the sources' test images too. Refused where a source is a target."""
    transforms: Several[Text] = ["random_flip"]
    """Augmentations. They run in a fixed order."""
    k_tfm: Annotated[int, Field(ge=1, le=1)] = 1
    """Only 1: neither image engine takes more."""
    norm_mean: tuple[float, float, float] = IMAGENET_MEAN
    """Input mean. Our models need the default."""
    norm_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD
    """Input deviation, likewise."""
    save_dir: Text = "log"
    """The run's folder."""
    load_train_targets: bool = False
    """Accepted; no image engine reads those images."""
    val_share: Fraction = 0.0
    """Share of training identities held out. The epoch with the best mAP on them is saved."""
    test_share: Share = 0.3
    """Share of identities tested on, in own data that has no split. With 0, each source or target is used whole."""
    early_size: tuple[Side, Side] = (128, 64)
    """Height and width of training images in the first epochs, which then cost less."""
    early_share: Fraction = 0.0
    """Share of the epochs that use `early_size`."""
    cache_gb: NonNegativeFloat = 4.0
    """Memory for decoded training images; the rest are decoded every time. Loader workers use it on Linux only."""


class Market1501(Settings):
    use_500k_distractors: bool = False
    """Add the `images` folder to the gallery."""


class Cuhk03(Settings):
    labeled_images: bool = False
    """Labelled boxes, not detected ones."""
    classic_split: bool = False
    """The 20 splits of the original paper."""
    use_metric_cuhk03: bool = False
    """Single-gallery-shot CMC."""


class Sampler(Settings):
    train_sampler: SamplerName = "RandomSampler"
    """`RandomIdentitySampler` and `MultiBranchSampler` both give P identities x K images."""
    train_sampler_t: SamplerName = "RandomSampler"
    """Accepted, like `data.load_train_targets`."""
    num_instances: PositiveInt = 4
    """K, which is also the number of ODAS occluders in a batch."""
    spread_cameras: bool = False
    """Take each identity's K images from as many cameras as its images allow."""
    num_cams: PositiveInt = 1
    """Cameras in a batch, for `RandomDomainSampler`."""
    num_datasets: PositiveInt = 1
    """Sources in a batch, for `RandomDatasetSampler`."""


class Video(Settings):
    seq_len: int = 15
    """Accepted and unused."""
    sample_method: str = "evenly"
    """Accepted and unused."""
    pooling_method: str = "avg"
    """Accepted and unused."""


class Odas(Settings):
    bank: str = ""
    """A bank file or a folder of PNG cut-outs. With none, one is mined from the training split."""
    probability: Share = 0.5
    """Share of images that get an occluder."""
    placement: Literal["edges", "horizontal", "vertical", "random"] = "edges"
    """The rows of AIRHF-Net's table 1: all four edges, top and bottom, left and right, or anywhere."""
    area: Annotated[tuple[Area, Area], AfterValidator(_ascending)] = (0.2, 0.5)
    """Range of the occluder's box, as a share of the image."""
    aspect: Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ascending)] = (0.3, 3.3)
    """Range of its height over its width."""


class Obstacles(Settings):
    probability: Share = 0.6
    """Share of images that the `obstacles` transform covers. It takes its cut-outs from `odas.bank`."""
    people: Share = 0.15
    """Share of those obstacles that are another person of the batch."""


class Train(Settings):
    optim: Literal["adam", "amsgrad", "sgd", "rmsprop", "radam", "adamw"] = "adam"
    """`adamw` is ours, and does not decay biases, norms or embeddings."""
    lr: PositiveFloat = 0.0003
    """Peak learning rate."""
    weight_decay: NonNegativeFloat = 5e-4
    """Weight decay."""
    max_epoch: PositiveInt = 60
    """Epochs."""
    start_epoch: NonNegativeInt = 0
    """The first epoch's number."""
    batch_size: Annotated[int, Field(ge=2)] = 32
    """Images in a step, in each process."""
    fixbase_epoch: NonNegativeInt = 0
    """Epochs in which only `open_layers` train."""
    open_layers: Several[Text] = ["classifier"]
    """See `fixbase_epoch`."""
    staged_lr: bool = False
    """Give all but `new_layers` a rate of `lr * base_lr_mult`."""
    new_layers: Several[Text] = ["classifier"]
    """Layers that pretraining did not set. Our models add their own."""
    base_lr_mult: NonNegativeFloat = 0.1
    """See `staged_lr`."""
    new_lr_mult: PositiveFloat = 1.0
    """Multiplies the rate of the new layers."""
    layer_decay: Area = 1.0
    """Multiplies the rate once for each ViT block above a parameter's own."""
    lr_scheduler: Literal["single_step", "multi_step", "cosine", "warmup_cosine"] = "single_step"
    """`warmup_cosine` is ours. It moves every step, or every epoch on the stock engine."""
    warmup_share: Fraction = 5 / 160
    """Share of the run that `warmup_cosine` warms up for."""
    stepsize: Annotated[Several[PositiveInt], Field(min_length=1)] = [20]
    """Epochs at which the step schedules decay."""
    gamma: PositiveFloat = 0.1
    """Their decay."""
    print_freq: PositiveInt = 20
    """Steps between logged losses."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 1
    """Seeds weights, batches and augmentation."""
    compile: bool = False
    """Run the model through `torch.compile`."""


class Sgd(Settings):
    momentum: NonNegativeFloat = 0.9
    """Also RMSprop's."""
    dampening: NonNegativeFloat = 0.0
    """Dampening of the momentum."""
    nesterov: bool = False
    """Nesterov momentum."""


class Rmsprop(Settings):
    alpha: Fraction = 0.99
    """Smoothing constant."""


class Adam(Settings):
    beta1: Fraction = 0.9
    """Decay of the first moment."""
    beta2: Fraction = 0.999
    """Decay of the second moment."""


class Softmax(Settings):
    label_smooth: bool = True
    """Smooth the labels by 0.1."""
    margin: NonNegativeFloat = 0.0
    """Taken off the true identity's logit. It goes with the model's `cosine_scale`."""


class Triplet(Settings):
    margin: NonNegativeFloat = 0.3
    """Distance margin."""
    form: Literal["triplet", "soft_triplet", "contrastive"] = "triplet"
    """Which metric loss. Only `triplet` has a margin."""
    weight_t: NonNegativeFloat = 1.0
    """Weight of the triplet loss."""
    weight_x: NonNegativeFloat = 0.0
    """Weight of the identity loss beside it."""


class Loss(Settings):
    name: Literal["softmax", "triplet"] = "softmax"
    """The identity loss alone, or weighted with the triplet loss."""
    softmax: Softmax = Softmax()
    triplet: Triplet = Triplet()


class Test(Settings):
    batch_size: PositiveInt = 100
    """Images in a batch."""
    dist_metric: Literal["euclidean", "cosine"] = "euclidean"
    """Both rank our models' unit vectors alike."""
    normalize_feature: bool = False
    """Scale features to unit length first."""
    ranks: Annotated[Several[PositiveInt], Field(min_length=1)] = [1, 5, 10, 20]
    """Ranks to report."""
    evaluate: bool = False
    """Only test `model.load_weights`."""
    eval_freq: int = -1
    """Also test every so many epochs. Those figures are logged and choose nothing."""
    start_eval: NonNegativeInt = 0
    """The first epoch for that."""
    rerank: bool = False
    """k-reciprocal re-ranking."""
    visrank: bool = False
    """Draw ranked results, with `test.evaluate`."""
    visrank_topk: PositiveInt = 10
    """Gallery images in each."""


class Config(Settings):
    engine: Literal["fast", "stock"] = "fast"
    """Ours, or torchreid's own in fp32."""
    device: str = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` takes bf16 or fp16 where the hardware has it."""
    use_gpu: bool = True
    """False makes `device: auto` the CPU."""
    model: Model = Model()
    data: Data = Data()
    market1501: Market1501 = Market1501()
    cuhk03: Cuhk03 = Cuhk03()
    sampler: Sampler = Sampler()
    video: Video = Video()
    odas: Odas = Odas()
    obstacles: Obstacles = Obstacles()
    train: Train = Train()
    sgd: Sgd = Sgd()
    rmsprop: Rmsprop = Rmsprop()
    adam: Adam = Adam()
    loss: Loss = Loss()
    test: Test = Test()
