"""Started by torchrun: trains as a user would, and saves what this rank saw, learned and wrote."""

import os
import sys
from pathlib import Path

import torch

from torchreid_occ.cli import main
from torchreid_occ.training.trainer import Trainer

folder, *words = sys.argv[1:]
seen = {"written": []}
fit = Trainer.fit


def watched_fit(trainer, *args):
    fit(trainer, *args)
    seen.update(images=trainer.feed.batches.sampler.batches(0).ravel().tolist(), state=trainer.weights().state)


def watch_renames(event, args):
    if event == "os.rename" and str(args[1]).startswith(folder):
        seen["written"].append(Path(args[1]).name)


Trainer.fit = watched_fit
sys.addaudithook(watch_renames)
code = main(["train", *words, "data.save_dir", f"{folder}/run"])
torch.save(seen, f"{folder}/rank{os.environ['RANK']}.pt")
sys.exit(code)
