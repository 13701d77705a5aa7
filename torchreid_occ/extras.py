"""Heavy libraries that only some commands need."""

import importlib
from typing import Any

from torchreid_occ.errors import UserError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(f"This needs {module}. In the project's folder, run: pip install '.[{extra}]'") from None
