"""What can be varied in each model family. The defaults are our reading of the papers."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from torchreid_occ.schema import Settings, Several


class VitOptions(Settings):
    height: Annotated[int, Field(ge=16, le=2048)] = 256
    """The height that `Embedder` and exports resize to. The model itself takes any size."""
    width: Annotated[int, Field(ge=16, le=2048)] = 128
    """The width, likewise."""
    stride: Annotated[int, Field(ge=0, le=16)] = 0
    """Patch stride in pixels, from 4. 0 means the patch size: 16, or DINOv2's 14. Below that, patches overlap."""
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Stochastic depth at the last block."""
    cosine_scale: Annotated[float, Field(ge=0)] = 0
    """Above 0, the classifiers give cosines times this in place of dot products."""
    backbone: str = "imagenet"
    """`imagenet`, `dinov2`, `personvit`, `transreid_ssl`, `transreid_ssl_ics`, `pass`, or the name of a timm ViT."""
    backbone_file: str = ""
    """That backbone's weights, read in place of a download. Those pretrained on people need it."""


class PartOptions(VitOptions):
    local_parts: Annotated[int, Field(ge=1, le=16)] = 4
    """Number of local features."""
    global_weight: Annotated[float, Field(ge=0.1, le=0.9)] = 0.5
    """Share of the global feature in the loss and in the vector, to the nearest tenth."""


class AirhfOptions(PartOptions):
    alwie: bool = True
    """Use AL-WIE: window attention, token selection and interaction attention."""
    window_sizes: Annotated[Several[PositiveInt], Field(min_length=11, max_length=11)] = [64] * 9 + [32] * 2
    """Window side in pixels, for each of layers 1 to 11."""
    keep_rate: Annotated[float, Field(gt=0, le=1)] = 0.7
    """Share of the image's tokens that selection keeps."""
    select_layers: Several[Annotated[int, Field(ge=1, le=11)]] = [7]
    """Layers that choose their tokens, each anew from the whole image."""
    select_score: Literal["gamma", "alpha"] = "gamma"
    """`gamma` is eq. 7; `alpha` is the paper's top-k baseline."""
    lhe: bool = True
    """Use the local hierarchical encoder."""
    lhe_depth: Annotated[int, Field(ge=1, le=12)] = 4
    """Levels of LHE. The number of parts doubles evenly from 1 to `local_parts`."""


class DafeOptions(PartOptions):
    resnet: bool = True
    """Use the ResNet branch."""
    resnet_weight: Annotated[float, Field(gt=0)] = 0.01
    """Weight of the ResNet's feature in the global one."""
    resnet_file: str = ""
    """A local copy of timm's pretrained ResNet weights."""
    rfe: bool = True
    """Use relation-based feature enhancement."""
    daf: bool = True
    """Use dual-association fusion."""
