"""Train or test from a config, with the flags and keys of torchreid's `scripts/main.py`."""

import sys

from torchreid_occ.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
