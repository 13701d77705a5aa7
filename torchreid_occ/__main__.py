import sys

from torchreid_occ.cli import main

sys.exit(main())
