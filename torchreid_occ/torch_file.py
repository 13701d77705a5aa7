"""Files that `torch.save` wrote, opened without running any code in them."""

import argparse
import pickle
from typing import Any

import numpy as np
import torch

from torchreid_occ.errors import UserError
from torchreid_occ.files import PathLike
from torchreid_occ.tensor_file import unreadable


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # pretraining scripts save their arguments
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if "GLOBAL" in str(error):
            raise UserError(
                f"{path} needs unpickling, which can run code, so it is not opened. Save its state_dict alone."
            ) from None
        raise unreadable(path, "weights") from None
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError):
        raise unreadable(path, "weights") from None
    if not isinstance(checkpoint, dict):
        raise unreadable(path, "weights")
    return checkpoint


def allow_numpy_scalars() -> None:
    """torchreid's engine saves Rank-1 as a numpy scalar, which `weights_only` refuses unless it is listed."""
    scalar: Any = np.float32(0).__reduce__()[0]
    kinds = [type(np.dtype(name)) for name in ("float16", "float32", "float64", "int32", "int64")]
    torch.serialization.add_safe_globals([scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, *kinds])
