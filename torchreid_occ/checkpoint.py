"""The weights file, which explains itself, and torchreid's checkpoints."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchreid_occ import host, tensor_file
from torchreid_occ.errors import UserError, first_few, unknown
from torchreid_occ.files import PathLike
from torchreid_occ.images import IMAGENET_MEAN, IMAGENET_STD
from torchreid_occ.models import MODEL_NAMES, ReidModel, create_model
from torchreid_occ.torch_file import read_checkpoint

WEIGHTS_FILE = "model.safetensors"
KIND = "weights"
_IMAGENET_HEADS = ("fc.weight", "fc.bias", "last_linear.")
State = dict[str, Tensor]


@dataclass(frozen=True)
class ModelCard:
    """All that is needed, beside the tensors, to turn images into this model's vectors."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    height: int = 256
    width: int = 128
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    distance: str = "cosine"
    """What its features are ranked by: `cosine` or `euclidean`."""
    calibration: dict[str, Any] | None = None
    """The similarity threshold, and what it was measured to give."""

    @classmethod
    def of(cls, model: ReidModel) -> "ModelCard":
        return cls(model.name, model.current_options(), model.options.height, model.options.width)


@dataclass(frozen=True)
class Weights:
    card: ModelCard
    state: State
    """Without the classifiers, which only training needs."""
    trained_on: frozenset[int] = frozenset()
    """Digests of the training images and occluders, so that a test on them can be refused."""
    projection: Tensor | None = None
    """(compact, D), applied to the unit vector."""

    @classmethod
    def of(cls, model: nn.Module, card: ModelCard, trained_on: frozenset[int] = frozenset()) -> "Weights":
        state = {key: value.cpu().clone() for key, value in _without_classifier(model.state_dict()).items()}
        return cls(card, state, trained_on)

    def build(self) -> nn.Module:
        """The model in evaluation mode. Nothing is downloaded."""
        with torch.random.fork_rng(devices=[]):
            model = build_network(self.card.name, 1, "softmax", False, self.card.options)
        load_state(model, self.state, self.card.name)
        return model.eval()

    def fingerprint(self) -> str:
        """Equal for files that give the same vectors."""
        card = {**asdict(self.card), "calibration": None}
        hasher = hashlib.sha256(tensor_file.stamp(KIND, card).encode())
        for _, tensor in [*sorted(self.state.items()), ("", self.projection)]:
            if tensor is not None:
                hasher.update(tensor.contiguous().numpy().tobytes())
        return hasher.hexdigest()[:16]

    def save(self, path: PathLike) -> None:
        extras = {"extra/trained_on": torch.tensor(sorted(self.trained_on), dtype=torch.int64)}
        if self.projection is not None:
            extras["extra/projection"] = self.projection
        tensor_file.write(path, KIND, {"card": asdict(self.card)}, self.state | extras)

    @classmethod
    def load(cls, path: PathLike, stock_card: ModelCard | None = None) -> "Weights":
        """A weights file, a run's folder, or a checkpoint. `stock_card` describes one that does not say what it is."""
        path = weights_path(path)
        if path.suffix.lower() == ".safetensors":
            header, tensors = tensor_file.read(path, KIND)
            trained_on, projection = tensors.pop("extra/trained_on"), tensors.pop("extra/projection", None)
            return cls(ModelCard(**header["card"]), tensors, frozenset(trained_on.tolist()), projection)
        checkpoint = read_checkpoint(path)
        if "torchreid_occ" in checkpoint:
            stock_card = ModelCard(**tensor_file.read_stamp(checkpoint["torchreid_occ"], "checkpoint", path)["card"])
        if stock_card is None:
            raise UserError(f"{path} does not say which model it is for. Name it, as in resnet50={path}.")
        state = checkpoint.get("state_dict", checkpoint)
        state = {key.removeprefix("module."): value for key, value in state.items() if isinstance(value, Tensor)}
        return cls(stock_card, _without_classifier(state), frozenset(checkpoint.get("trained_on", ())))


def save_weights(model: ReidModel, path: PathLike) -> None:
    """Write one of our models, trained anywhere, as a file that `Embedder.load` opens."""
    model = getattr(model, "module", model)
    if not isinstance(model, ReidModel):
        raise UserError(f"save_weights takes one of our models, not a {type(model).__name__}.")
    if Path(path).suffix != ".safetensors":
        raise UserError(f"A weights file's name ends in .safetensors; got {path}.")
    Weights.of(model, ModelCard.of(model)).save(path)


def weights_path(path: PathLike) -> Path:
    path = Path(path).expanduser()
    return path / WEIGHTS_FILE if path.is_dir() else path


def build_network(name: str, num_classes: int, loss: str, pretrained: bool, options: dict[str, Any]) -> nn.Module:
    """One of our models or torchreid's."""
    if name in MODEL_NAMES:
        return create_model(name, pretrained, num_classes, loss, **options)
    if name not in host.MODELS:
        raise unknown("model", name, host.MODELS)
    if options:
        raise UserError(f"{name} is one of torchreid's models and takes no options; got {first_few(list(options))}.")
    try:
        return host.models.build_model(name, num_classes, loss, pretrained, use_gpu=False)
    except Exception as error:  # torchreid downloads through several clients
        if not pretrained:
            raise
        raise UserError(
            f"Cannot download the pretrained weights of {name} ({type(error).__name__}). Give a local file, or "
            "timm:NAME, as model.load_weights, or set model.pretrained False."
        ) from None


def load_state(model: nn.Module, state: State, origin: str, new_layers: Sequence[str] = ()) -> None:
    """Load every tensor but the classifier's. Only `new_layers` may differ."""
    own = _without_classifier(model.state_dict())
    fitting = {key: state[key] for key in own if key in state and state[key].shape == own[key].shape}
    optional = tuple(f"{layer}." for layer in new_layers)
    missing = [key for key in own if key not in fitting and not key.startswith(optional) and "num_batches" not in key]
    if missing:
        raise UserError(
            f"The weights do not fit {origin}: {len(missing)} of the model's {len(own)} tensors are missing or have "
            f"another shape ({first_few(missing)}). Check the model's name, options and input size."
        )
    if spare := [key for key in state if key not in own and not key.startswith(optional + _IMAGENET_HEADS)]:
        raise UserError(
            f"The weights do not fit {origin}: it has no place for {len(spare)} of their tensors "
            f"({first_few(spare)}). Check the model's name and options."
        )
    if not all(tensor.isfinite().all() for tensor in fitting.values()):
        raise UserError(f"The weights for {origin} hold NaN or infinite values.")
    model.load_state_dict(fitting, strict=False)


def _without_classifier(state: State) -> State:
    return {key: value for key, value in state.items() if not key.startswith("classifier")}
