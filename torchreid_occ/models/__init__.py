"""Our models, built by name."""

from typing import Any

from torchreid_occ.errors import UserError, unknown
from torchreid_occ.models.airhf import AirhfNet
from torchreid_occ.models.backbone import Backbone
from torchreid_occ.models.base import ReidModel
from torchreid_occ.models.dafe import Dafe
from torchreid_occ.models.options import AirhfOptions, DafeOptions, VitOptions
from torchreid_occ.models.pretrained import load_whole, read_network, timm_network
from torchreid_occ.models.vits import VITS, build_vit

RESNETS = {"tiny": "resnet18.a1_in1k", "small": "resnet50.a1_in1k", "base": "resnet50.a1_in1k"}
FAMILIES: dict[str, type[VitOptions]] = {"vit": VitOptions, "airhf_vit": AirhfOptions, "dafe_vit": DafeOptions}
MODEL_NAMES = tuple(f"{family}_{size}" for family in FAMILIES for size in VITS)


def parse_options(name: str, options: dict[str, Any]) -> VitOptions:
    if name not in MODEL_NAMES:
        raise unknown("model", name, MODEL_NAMES)
    return FAMILIES[name.rpartition("_")[0]].parse(options, f"{name} option")


def create_model(
    name: str, pretrained: bool = True, num_classes: int = 751, loss: str = "softmax", **options: Any
) -> ReidModel:
    """One of `MODEL_NAMES`. `loss` sets what it returns in training, as in torchreid; see `options.py` for the rest."""
    parsed = parse_options(name, options)
    if loss not in ("softmax", "triplet"):
        raise unknown("loss", loss, ["softmax", "triplet"])
    if num_classes < 1:
        raise UserError(f"num_classes must be 1 or more; got {num_classes}.")
    size = name.rpartition("_")[2]
    backbone = Backbone(build_vit(size, parsed, pretrained), parsed)
    model: ReidModel
    if isinstance(parsed, AirhfOptions):
        model = AirhfNet(backbone, parsed, num_classes, loss)
    elif isinstance(parsed, DafeOptions):
        resnet = _resnet(RESNETS[size], pretrained, parsed.resnet_file) if parsed.resnet else None
        model = Dafe(backbone, resnet, parsed, num_classes, loss)
    else:
        model = ReidModel(backbone, parsed, num_classes, loss)
    model.name = name
    return model


def _resnet(name: str, pretrained: bool, file: str) -> Any:
    resnet = timm_network(name, pretrained and not file, "model.options.resnet_file", zero_init_last=False)
    if pretrained and file:
        load_whole(resnet, read_network(file), file, name)
    return resnet


def refuse_views(name: str) -> UserError:
    return UserError(
        f"paired_views gives three views of each image, and {name} takes one. "
        "Remove that transform, or use one of our models, such as dafe_vit_base."
    )
