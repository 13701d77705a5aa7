"""Arguments and printing that several commands share."""

import argparse
import json
import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from torchreid_occ.config import Config
from torchreid_occ.config_file import parse_overrides
from torchreid_occ.hardware import is_first_process
from torchreid_occ.report.tables import Rows, as_text
from torchreid_occ.workflows.sources import SavedModel

WEIGHTS_HELP = "a weights file, a run's folder, or MODEL[@HxW]=FILE for a checkpoint that torchreid saved"
_FLAGS = {
    "root": (["--root"], {"help": "the folder that holds the benchmarks"}),
    "sources": (["-s", "--sources"], {"nargs": "+", "help": "benchmark names, folders or CSV files to train on"}),
    "targets": (["-t", "--targets"], {"nargs": "+", "help": "benchmark names, folders or CSV files to test on"}),
    "transforms": (["--transforms"], {"nargs": "+", "help": "augmentations"}),
}
_FILE_TYPES = (
    "csv|tsv|txt|md|ya?ml|json|html?|np[yz]|safetensors|onnx|xml|pth?|tar(-\\d+)?|index|jpe?g|png|webp|bmp|tiff?"
)


def add_command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], None], summary: str, *data_flags: str
) -> argparse.ArgumentParser:
    """`data_flags` are the keys under `data` that get a flag of their own."""
    epilog = "Config keys can follow as KEY VALUE pairs, such as: device cpu test.batch_size 32"
    parser = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
    parser.set_defaults(run=run)
    for key in data_flags:
        names, options = _FLAGS[key]
        parser.add_argument(*names, **options)  # type: ignore[arg-type]
    return parser


def add_model_command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], None], summary: str, *data_flags: str
) -> argparse.ArgumentParser:
    parser = add_command(commands, name, run, summary, *data_flags)
    parser.add_argument("weights", help=WEIGHTS_HELP)
    return parser


def saved_model(arguments: argparse.Namespace) -> SavedModel:
    return SavedModel.find(arguments.weights, overrides_of(arguments))


def add_group(commands: Any, name: str, summary: str) -> Any:
    return commands.add_parser(name, help=summary).add_subparsers(required=True, metavar="ACTION")


def take_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Take KEY VALUE pairs out wherever they stand, since a flag that takes a list would swallow them."""
    keys = set(Config.dotted_keys())
    words: list[str] = []
    pairs: list[str] = []
    for previous, word in pairwise(["", *argv]):
        # A dotted word that is no file may be a mistyped key, which the schema can name.
        dotted = re.fullmatch(r"[a-z]\w*(\.[a-z]\w*)+", word) and not re.search(rf"\.({_FILE_TYPES})$", word)
        is_key = word in keys or (dotted and not previous.startswith("-") and not os.path.exists(word))
        (pairs if is_key or len(pairs) % 2 else words).append(word)
    return words, parse_overrides(pairs)


def overrides_of(arguments: argparse.Namespace) -> dict[str, Any]:
    flags = {f"data.{key}": value for key in _FLAGS if (value := getattr(arguments, key, None))}
    return flags | arguments.overrides


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"needs a whole number above 0, not '{text}'")
    return int(text)


def show(rows: Rows, value: Any = None, as_json: bool = False) -> None:
    if is_first_process():
        print(json.dumps(value, indent=2) if as_json else as_text(rows))
