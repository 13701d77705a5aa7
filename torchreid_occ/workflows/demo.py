"""The whole path on generated people, small enough for a laptop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchreid_occ import build
from torchreid_occ.checkpoint import Weights
from torchreid_occ.config_file import load_config
from torchreid_occ.console import say
from torchreid_occ.data.generated import write_dataset
from torchreid_occ.workflows.evaluate import embedder_for, evaluate
from torchreid_occ.workflows.train import train


def demo(folder: Path, overrides: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The metrics before and after training."""
    data = str(folder / "generated_people")
    places = {"data.sources": [data], "data.targets": [data], "data.save_dir": str(folder / "run")}
    config = load_config("demo", places | dict(overrides))
    build.check_training(config)
    untrained = Weights.of(build.model(config, 1)[0], build.card(config))
    say(f"Drawing generated pedestrians, with occluded queries, in {data}.")
    write_dataset(Path(data), train_ids=96, test_ids=48, shots=8)
    (before,) = evaluate(embedder_for(untrained, config), config).values()
    (after,) = train(config)["targets"].values()
    return {"generated, before training": before, "generated, after training": after}
