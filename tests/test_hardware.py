import platform
import subprocess
import sys

import pytest

COUNT_NEW_PAGES = """
import resource
from torchreid_occ.hardware import keep_freed_memory

def step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**20 for _ in range(200)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

first = step()
keep_freed_memory()
step()
print(first, step())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_step_reuses_the_memory_that_the_last_one_freed():
    printed = subprocess.check_output([sys.executable, "-c", COUNT_NEW_PAGES])
    first, later = map(int, printed.split())
    assert later < first / 20
