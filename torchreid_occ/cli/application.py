"""`embed`, `index` and `search`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from torchreid_occ.cli.arguments import add_model_command, positive, saved_model, show
from torchreid_occ.console import say
from torchreid_occ.data.listing import images_in
from torchreid_occ.errors import UserError
from torchreid_occ.inference.embedder import Embedder
from torchreid_occ.workflows import search


def add_commands(commands: Any) -> None:
    parser = add_model_command(commands, "embed", _embed, "Save one vector for each image.")
    parser.add_argument("images", nargs="+", type=Path, help="images, or folders of them")
    parser.add_argument("--output", type=Path, default="vectors.npz", help="gets the arrays `vectors` and `paths`")

    parser = add_model_command(commands, "index", _index, "Create a gallery file, or change one.")
    parser.add_argument("index", type=Path, help="the gallery file")
    parser.add_argument("--add", nargs="+", type=Path, default=[], metavar="PATH", help="images or folders")
    parser.add_argument("--remove", nargs="+", type=Path, default=[], metavar="PATH", help="images or folders")
    parser.add_argument("--approximate", action="store_true", help="compress it and search only near the query")

    parser = add_model_command(commands, "search", _search, "Find the people of some images in a gallery.")
    parser.add_argument("index", type=Path, help="the gallery file")
    parser.add_argument("images", nargs="+", type=Path, help="images, or folders of them")
    parser.add_argument("--top", type=positive, default=10, help="matches for each image, at most")
    parser.add_argument("--threshold", type=float, help="the least similarity (default: the calibrated one; -1: none)")
    parser.add_argument("--output", type=Path, help="a .csv, .json or .html file")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _embedder(arguments: Namespace) -> Embedder:
    embedder = saved_model(arguments).embedder()
    say(f"Running {embedder.card.name}, {embedder.runtime}.")
    return embedder


def _embed(arguments: Namespace) -> None:
    paths = images_in(arguments.images)
    search.embed_to_file(_embedder(arguments), paths, arguments.output)
    print(f"Saved {len(paths):,} vectors to {arguments.output}.")


def _index(arguments: Namespace) -> None:
    add = images_in(arguments.add)
    gallery = search.update_index(_embedder(arguments), arguments.index, add, arguments.remove, arguments.approximate)
    print(f"{arguments.index} holds {len(gallery):,} images ({'approximate' if gallery.is_approximate else 'exact'}).")


def _search(arguments: Namespace) -> None:
    queries = images_in(arguments.images)
    if arguments.threshold is not None and not -1 <= arguments.threshold <= 1:
        raise UserError(f"--threshold is a cosine, from -1 to 1; got {arguments.threshold}.")
    if arguments.output:
        search.check_results_file(arguments.output, len(queries) * (arguments.top + 1))
    embedder = _embedder(arguments)
    threshold = embedder.threshold if arguments.threshold is None else arguments.threshold
    results = search.search(embedder, arguments.index, queries, arguments.top, threshold)
    if arguments.output:
        search.save_results(results, arguments.output, threshold)
        say(f"Saved {arguments.output}.")
    if arguments.json or not arguments.output:
        show(search.result_rows(results), search.result_records(results), arguments.json)
