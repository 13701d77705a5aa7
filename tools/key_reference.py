"""Write docs/keys.md from the config schema and the models' options."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from torchreid_occ.config import Config
from torchreid_occ.files import write_text
from torchreid_occ.models import FAMILIES
from torchreid_occ.schema import Settings

PAGE = Path(__file__).parents[1] / "docs" / "keys.md"
HEADER = "| key | default | meaning |\n| --- | --- | --- |\n"


def rows(settings: type[Settings], prefix: str = "", skip: tuple[str, ...] = ()) -> str:
    text = ""
    for name, field in settings.model_fields.items():
        if isinstance(field.default, Settings):
            text += rows(type(field.default), f"{prefix}{name}.")
        elif name not in skip:
            default = list(field.default) if isinstance(field.default, tuple) else field.default
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            text += f"| `{prefix}{name}` | `{default!r}` | {field.description}{listed} |\n"
    return text


def page() -> str:
    text = f"# Config keys\n\nWritten by `python tools/key_reference.py`.\n\n{HEADER}{rows(Config)}"
    text += "\n## Model options\n\nThese are the keys under `model.options`, and the keywords of `create_model`.\n"
    for family, options in FAMILIES.items():
        shared = () if family == "vit" else tuple(FAMILIES["vit"].model_fields)
        title = f"`{family}_*`, besides those" if shared else "Every model of ours"
        text += f"\n### {title}\n\n{HEADER}{rows(options, skip=shared)}"
    return text


if __name__ == "__main__":
    write_text(PAGE, page())
