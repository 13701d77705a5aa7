"""Occlusion-robust person re-identification for torchreid. Importing this registers everything."""

from torchreid_occ import plugin
from torchreid_occ.checkpoint import save_weights
from torchreid_occ.errors import UserError
from torchreid_occ.evaluation.ranking import evaluate_rank
from torchreid_occ.evaluation.reranking import rerank
from torchreid_occ.inference.embedder import Embedder
from torchreid_occ.inference.gallery import Gallery
from torchreid_occ.losses import build_loss
from torchreid_occ.models import create_model
from torchreid_occ.plugin import register_dataset

__version__ = "0.1.0"
__all__ = [
    "Embedder",
    "Gallery",
    "UserError",
    "build_loss",
    "create_model",
    "evaluate_rank",
    "register_dataset",
    "rerank",
    "save_weights",
]

plugin.register()
