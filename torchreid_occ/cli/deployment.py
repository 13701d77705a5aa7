"""`compact`, `calibrate` and `export`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from torchreid_occ.cli.arguments import add_model_command, positive, saved_model, show
from torchreid_occ.console import say
from torchreid_occ.errors import UserError
from torchreid_occ.inference.export import export
from torchreid_occ.report.tables import score_rows
from torchreid_occ.workflows.deploy import calibrate, compact, export_int8


def add_commands(commands: Any) -> None:
    summary = "Shorten a model's vector with a projection fitted on -s, and show what that costs on -t."
    parser = add_model_command(commands, "compact", _compact, summary, "root", "sources", "targets")
    parser.add_argument("--dim", type=positive, default=256, help="numbers in the vector")
    parser.add_argument("--output", type=Path, required=True, help="the new .safetensors file")

    summary = "Find the similarity threshold for a false-match rate, and store it with the model."
    parser = add_model_command(commands, "calibrate", _calibrate, summary, "root", "targets")
    parser.add_argument("--pairs", type=Path, metavar="CSV", help="columns first, second, same; in place of -t")
    parser.add_argument("--false-match-rate", type=float, default=1e-3, help="for each pair compared (default 0.001)")
    parser.add_argument("--output", type=Path, help="the weights file to write (default: the one given)")
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = add_model_command(commands, "export", _export, "Write a model for ONNX or OpenVINO.", "root", "targets")
    parser.add_argument("--output", type=Path, required=True, help="a .onnx file, or .xml for OpenVINO")
    summary = "quantise, with these calibration images or folders, and show what that costs on -t"
    parser.add_argument("--int8", nargs="+", type=Path, metavar="PATH", help=summary)


def _compact(arguments: Namespace) -> None:
    saved = saved_model(arguments)
    if arguments.output.exists() and arguments.output.samefile(saved.path):
        raise UserError("--output would replace the full model. Give another name.")
    if scores := compact(saved.weights(), saved.config, arguments.dim, arguments.output):
        show(score_rows(scores))
    print(f"Saved {arguments.output}.")


def _calibrate(arguments: Namespace) -> None:
    if arguments.pairs and arguments.targets:
        raise UserError("Give --pairs or -t, not both.")
    saved = saved_model(arguments)
    output = arguments.output or saved.path
    result = calibrate(saved.weights(), saved.config, arguments.false_match_rate, arguments.pairs, output)
    rows = [["false-match rate", "threshold", "true pairs missed", ""]]
    for point in sorted([*result["roc"], result], key=lambda point: point["threshold"]):
        if point is result or point["threshold"] != result["threshold"]:
            rate, stored = f"{point['false_match_rate']:.2g}", "stored" * (point is result)
            rows.append([rate, f"{point['threshold']:.4f}", f"{point['miss_rate']:.1%}", stored])
    show(rows, result, arguments.json)
    say(f"Stored the threshold in {output}. Export again for an export to carry it.")


def _export(arguments: Namespace) -> None:
    saved = saved_model(arguments)
    if arguments.int8:
        agreement, scores = export_int8(saved.weights(), saved.config, arguments.int8, arguments.output)
        show(score_rows(scores))
    else:
        agreement = export(saved.weights(), arguments.output)
    print(f"Saved {arguments.output}. Cosine with PyTorch's vectors: {agreement:.5f}.")
