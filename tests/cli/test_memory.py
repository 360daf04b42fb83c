"""The command under a limit on its address space."""

import subprocess
import sys

import pytest

PROGRAM = """
import resource, threading, psutil
from lpdip.cli import main

resource.setrlimit(resource.RLIMIT_AS, (2**36, resource.getrlimit(resource.RLIMIT_AS)[1]))
main(["score", "missing.png", "missing.png"])
threading.stack_size(2**20)
together, before = threading.Barrier(5), psutil.Process().memory_info().vms
for _ in range(4):
    threading.Thread(target=lambda: (bytearray(10_000), together.wait())).start()
together.wait()
print(psutil.Process().memory_info().vms - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v")
def test_threads_reserve_no_heaps_of_their_own():
    growth = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True).stdout
    assert int(growth) < 2**26
