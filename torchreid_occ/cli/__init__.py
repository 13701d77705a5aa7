"""The `torchreid-occ` command."""

import argparse
import io
import sys
from collections.abc import Sequence

import torch

from torchreid_occ import __version__
from torchreid_occ.cli import application, datasets, deployment, experiments
from torchreid_occ.cli.arguments import take_overrides
from torchreid_occ.errors import UserError

_OUT_OF_MEMORY = "Out of memory. Lower train.batch_size, test.batch_size, data.cache_gb or the image size."


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("torchreid-occ", description="Occlusion-robust person re-identification.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (experiments, datasets, application, deployment):
        module.add_commands(commands)
    words, overrides = take_overrides(argv)
    return parser.parse_args(words, argparse.Namespace(overrides=overrides))


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names need not fit the terminal's encoding
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        arguments.run(arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (UserError, OSError) as error:
        return _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            return _fail(_OUT_OF_MEMORY)
        raise
    return 0


def _fail(message: str) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return 1
