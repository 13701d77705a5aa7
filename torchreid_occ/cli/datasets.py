"""`data check` and `occluders`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torchreid_occ import build
from torchreid_occ.cli.arguments import add_command, add_group, overrides_of, positive, show
from torchreid_occ.config_file import load_config
from torchreid_occ.data.checks import inspect
from torchreid_occ.data.coco import from_coco
from torchreid_occ.data.mining import MINED
from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.errors import UserError
from torchreid_occ.workflows.occluders import mine_sources, preview


def add_commands(commands: Any) -> None:
    group = add_group(commands, "data", "Check a dataset.")
    parser = add_command(group, "check", _check, "Count a dataset's images and list its problems.", "root")
    parser.add_argument("dataset", help="a benchmark's name, a folder or a CSV file")
    parser.add_argument("--json", action="store_true", help="print JSON")

    group = add_group(commands, "occluders", "Build an occluder bank, or preview augmented batches.")
    summary = "Make a bank from --coco, from --cutouts, or mined from the training split of -s."
    parser = add_command(group, "build", _build, summary, "root", "sources")
    parser.add_argument("--coco", type=Path, metavar="JSON", help="a COCO-format annotation file")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="the images that it annotates")
    parser.add_argument("--categories", nargs="+", default=[], help="its categories to take (default: all but person)")
    parser.add_argument("--cutouts", type=Path, metavar="FOLDER", help="PNG cut-outs")
    parser.add_argument("--count", type=positive, default=MINED, help="how many to cut out or mine, at most")
    parser.add_argument("--output", type=Path, default="occluders.safetensors")

    summary = "Draw a sheet of augmented training batches."
    parser = add_command(group, "preview", _preview, summary, "root", "sources", "transforms")
    parser.add_argument("--config-file", default="airhf_market", help="a YAML file, or the name of a shipped config")
    parser.add_argument("--batches", type=positive, default=4)
    parser.add_argument("--output", type=Path, default="preview.png")


def _check(arguments: Namespace) -> None:
    splits, problems = inspect(build.catalog(load_config(None, overrides_of(arguments))).open(arguments.dataset))
    counts = splits.counts()
    rows: list[list[object]] = [
        ["split", "images", "ids", "cameras"],
        *([split, *count.values()] for split, count in counts.items()),
    ]
    show(rows, {**counts, "problems": list(map(asdict, problems))}, arguments.json)
    if not arguments.json:
        show([["Problem:" if p.fatal else "Note:", p.message] for p in problems] or [["No problems found."]])
    if any(problem.fatal for problem in problems):
        raise UserError(f"{arguments.dataset} has problems that would stop training.")


def _build(arguments: Namespace) -> None:
    config = load_config(None, overrides_of(arguments))
    if sum(map(bool, (arguments.coco, arguments.cutouts, arguments.sources))) != 1:
        raise UserError("Give one of --coco, --cutouts and -s.")
    if bool(arguments.coco) != bool(arguments.images) or (arguments.categories and not arguments.coco):
        raise UserError("--coco needs --images, and --images and --categories need --coco.")
    if arguments.coco:
        bank = from_coco(arguments.coco, arguments.images, arguments.categories, arguments.count, config.train.seed)
    elif arguments.cutouts:
        bank = OccluderBank.load(arguments.cutouts)
    else:
        bank = mine_sources(config, arguments.count, config.train.seed)
    bank.save(arguments.output)
    print(
        f"Saved {len(bank.cutouts):,} occluders ({bank.origin}) to {arguments.output}. Train with odas.bank set to it."
    )


def _preview(arguments: Namespace) -> None:
    preview(load_config(arguments.config_file, overrides_of(arguments)), arguments.output, arguments.batches)
    print(f"Saved {arguments.output}.")
