"""`train`, `finetune`, `evaluate`, `compare`, `report` and `demo`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from torchreid_occ import build
from torchreid_occ.checkpoint import weights_path
from torchreid_occ.cli.arguments import WEIGHTS_HELP, add_command, add_model_command, overrides_of, saved_model, show
from torchreid_occ.config_file import load_config
from torchreid_occ.console import say
from torchreid_occ.data.pasting import Level, parse_level
from torchreid_occ.errors import UserError
from torchreid_occ.files import write_csv, write_text
from torchreid_occ.models.vits import VITS
from torchreid_occ.report.tables import as_markdown, score_rows
from torchreid_occ.training.run_folder import RunFolder
from torchreid_occ.workflows.compare import compare, plan
from torchreid_occ.workflows.demo import demo
from torchreid_occ.workflows.evaluate import evaluate
from torchreid_occ.workflows.finetune import finetune
from torchreid_occ.workflows.report import report
from torchreid_occ.workflows.sources import SavedModel
from torchreid_occ.workflows.train import train


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, "train", _train, "Train and test a model.", "root", "sources", "targets", "transforms"
    )
    parser.add_argument("--config-file", help="a YAML file, or the name of a shipped config")

    summary = "Adapt saved weights to a small set of other people, and score them before and after."
    parser = add_model_command(commands, "finetune", _finetune, summary, "root", "sources", "targets")
    parser.add_argument("--output", type=Path, default="log/finetune", help="the folder for the run")

    parser = add_model_command(commands, "evaluate", _evaluate, "Score saved weights on test sets.", "root", "targets")
    _add_occlusion(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")

    summary = "Score models side by side, with intervals. Configs are trained first, unless they have been."
    parser = add_command(commands, "compare", _compare, summary, "root", "sources", "targets")
    parser.add_argument("entries", nargs="+", metavar="ENTRY", help=f"a config, {WEIGHTS_HELP}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[], help="train each config with each of these")
    parser.add_argument("--size", choices=list(VITS), help="train our models at this size")
    parser.add_argument("--output", type=Path, default="log/compare", help="the folder for the runs and the table")
    _add_occlusion(parser)

    parser = add_model_command(commands, "report", _report, "Write a page about saved weights.", "root", "targets")
    parser.add_argument("--output", type=Path, default="report.html")

    parser = add_command(commands, "demo", _demo, "Train and test on generated people.")
    parser.add_argument("--output", type=Path, default="log/demo", help="the folder for the data and the run")


def _add_occlusion(parser: ArgumentParser) -> None:
    parser.add_argument("--occlusion", nargs="+", default=[], metavar="LEVEL", help="shares to hide: 0.2 0.3-0.55")
    parser.add_argument("--occluders", metavar="BANK", help="what to hide them with (default: generated shapes)")


def _levels(arguments: Namespace) -> list[Level]:
    if arguments.occluders and not arguments.occlusion:
        raise UserError("--occluders needs --occlusion, with the shares to hide.")
    return list(dict.fromkeys(map(parse_level, arguments.occlusion)))


def _train(arguments: Namespace) -> None:
    config = load_config(arguments.config_file, overrides_of(arguments))
    if not config.test.evaluate:
        return show(score_rows(train(config)["targets"]))
    if not (path := config.model.load_weights or config.model.resume):
        raise UserError("test.evaluate needs the weights to test, as model.load_weights.")
    saved = SavedModel(weights_path(path), config, build.card(config))
    if config.test.visrank:
        return _write_report(saved, Path(config.data.save_dir, "visrank.html"))
    show(score_rows(evaluate(saved.embedder(), config)))


def _finetune(arguments: Namespace) -> None:
    show(score_rows(finetune(arguments.weights, arguments.output, overrides_of(arguments))))


def _evaluate(arguments: Namespace) -> None:
    levels = _levels(arguments)
    saved = saved_model(arguments)
    results = evaluate(saved.embedder(), saved.config, levels, arguments.occluders)
    show(score_rows(results), results, arguments.json)


def _compare(arguments: Namespace) -> None:
    entries = plan(arguments.entries, overrides_of(arguments), arguments.output, arguments.seeds, arguments.size)
    rows = compare(entries, arguments.output, _levels(arguments), arguments.occluders)
    write_text(arguments.output / "compare.md", as_markdown(rows))
    write_csv(arguments.output / "compare.csv", rows)
    show(rows)
    say(f"A gain is over the first row, and is real where its interval leaves out 0. Saved in {arguments.output}.")


def _report(arguments: Namespace) -> None:
    _write_report(saved_model(arguments), arguments.output)


def _write_report(saved: SavedModel, path: Path) -> None:
    if path.suffix.lower() != ".html":
        raise UserError(f"A report's name ends in .html; got {path}.")
    history = run["epochs"] if (run := saved.run_metrics()) else []
    show(score_rows(report(path, saved.weights(), saved.config, history)))
    say(f"Saved {path}.")


def _demo(arguments: Namespace) -> None:
    show(score_rows(demo(arguments.output, arguments.overrides)))
    print("The data is generated. These figures show that training works, and say nothing about real people.")
    print(f"Open the report: {RunFolder(arguments.output / 'run').report}")
