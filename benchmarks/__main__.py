import argparse
import platform
import subprocess
import sys

import torch

from benchmarks import deployment, models, pipeline, ranking
from torchreid_occ.hardware import Hardware

ITEMS = {
    "inference": models.inference,
    "training": models.training,
    "epoch": pipeline.epoch,
    "input": pipeline.input_pipeline,
    "listing": pipeline.listing,
    "ranking": ranking.ranking,
    "million": ranking.million,
    "rerank": ranking.reranking,
    "rerank-msmt": ranking.reranking_msmt,
    "openvino": deployment.openvino,
    "index": deployment.index,
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Time each item beside its peer.")
parser.add_argument("items", nargs="*", metavar="ITEM", help=f"default: all of {', '.join(ITEMS)}")
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()
if strange := set(arguments.items) - set(ITEMS):
    parser.error(f"unknown item {strange.pop()}; choose from {', '.join(ITEMS)}")

if len(arguments.items) == 1:
    hardware = Hardware.choose(arguments.device)
    name = torch.cuda.get_device_name() if hardware.device.type == "cuda" else platform.machine()
    print(f"\n== {arguments.items[0]} ({name}, {torch.get_num_threads()} threads, torch {torch.__version__})")
    ITEMS[arguments.items[0]](hardware)
else:
    for item in arguments.items or ITEMS:  # a process each, so that one's memory is not counted in the next
        subprocess.run([sys.executable, "-m", "benchmarks", item, "--device", arguments.device], check=True)
