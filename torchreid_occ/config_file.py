"""From YAML files, their bases and command-line overrides to a `Config`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from torchreid_occ.config import Config
from torchreid_occ.errors import UserError, unknown
from torchreid_occ.files import PathLike, read_text

MAX_CONFIG_MB = 1
MAX_VALUES = 10_000
_PACKAGE = Path(__file__).parent
# A wheel holds the configs inside the package, and a checkout beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.rglob("*.yaml"))}


def find_config(name: PathLike, beside: Path = Path()) -> Path:
    """A YAML file, or a shipped config given by name."""
    if (path := beside / Path(name).expanduser()).is_file():
        return path
    shipped = shipped_configs()
    if (stem := str(name).removesuffix(".yaml")) in shipped:
        return shipped[stem]
    raise unknown("config file or name", str(name), shipped)


def load_config(file: PathLike | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """`overrides` maps dotted keys to values."""
    values = _read_with_bases(find_config(file), ()) if file else {}
    if file:
        Config.parse(_nest(values), f"key in {file}")
    config = Config.parse(_nest({**values, **dict(flatten(overrides or {}))}), "config key")
    if config.data.type == "video":
        raise UserError("data.type is 'video', and torchreid_occ handles images only. Use torchreid's own script.")
    return config


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    """`KEY VALUE ..` as typed on a command line. Lists are written `[a, b]`."""
    if len(words) % 2:
        raise UserError(f"Overrides come as KEY VALUE pairs, and one of these is alone: {' '.join(words)}")
    overrides = {}
    for key, text in zip(words[::2], words[1::2], strict=True):
        overrides[key] = _parse_yaml(text, f"the value of {key}") if text.startswith("[") else _tuple_or_text(text)
    return overrides


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, last = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
            if not isinstance(level, dict):
                raise UserError(f"Config key '{section}' is given a value, so '{key}' cannot lie below it.")
        level[last] = value
    return nested


def _read_with_bases(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise UserError(f"{path} inherits from itself through 'base'.")
    tree = _parse_yaml(read_text(path, MAX_CONFIG_MB), str(path))
    if not isinstance(tree, dict):
        raise UserError(f"{path} holds no 'key: value' lines.")
    # A heading whose keys are all commented out says nothing.
    headings = {
        "model.options",
        *(key.rsplit(".", cut)[0] for key in Config.dotted_keys() if "." in key for cut in (1, 2)),
    }
    values = {key: value for key, value in flatten(tree) if value != "" or key not in headings}
    if base := values.pop("base", None):
        return {**_read_with_bases(find_config(str(base), path.parent), (*children, path.resolve())), **values}
    return values


def _tuple_or_text(text: str) -> Any:
    """torchreid's configs may write a list as Python writes a tuple."""
    if text.startswith("(") and text.endswith(")"):
        return [item.strip(" '\"") for item in text[1:-1].split(",") if item.strip()]
    return text


def _parse_yaml(text: str, origin: str) -> Any:
    """Every scalar stays text for the schema to convert, since YAML's own guesses misread `007` and `1e-4`."""
    read, converted = count(1), count(1)  # an alias is read once, and converted wherever it is used

    def check(values: int) -> None:
        if values > MAX_VALUES:
            raise UserError(f"{origin} holds more than the limit of {MAX_VALUES:,} values.")

    class Loader(yaml.BaseLoader):
        def compose_node(self, parent: Any, index: Any) -> Any:
            check(next(read))
            return super().compose_node(parent, index)

    def convert(node: yaml.Node) -> Any:
        check(next(converted))
        if isinstance(node, yaml.SequenceNode):
            return [convert(item) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return _tuple_or_text(node.value)
        merged, own = {}, {}
        for key, value in node.value:
            name = str(key.value).lower()
            if name in own:
                raise UserError(f"{origin}, line {key.start_mark.line + 1}: key '{name}' is given twice.")
            if name == "<<" and isinstance(value, yaml.MappingNode):
                merged = convert(value)
            else:
                own[name] = convert(value)
        return merged | own

    try:
        root = yaml.compose(text, Loader)
        return None if root is None else convert(root)
    except yaml.YAMLError as error:
        raise UserError(
            f"{origin} is not valid YAML: {' '.join(str(error).split())}".replace('in "<unicode string>", ', "at ")
        ) from None
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply.") from None
