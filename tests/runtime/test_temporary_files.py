import subprocess
import sys

from seldet.runtime.files import atomic_write, check_writable
from seldet.runtime.parallel.workers import Workers

CRASHING_SCRIPT = """
import os
from seldet.runtime.files import atomic_write
from seldet.runtime.parallel.workers import Workers

with Workers(1, cache="cache"), atomic_write("a.h5") as output, atomic_write("cache/k/ab/c") as entry:
    output.touch(), entry.touch(), os._exit(0)
"""


def test_next_run_removes_stale_files_and_keeps_active_ones(tmp_path):
    subprocess.run([sys.executable, "-c", CRASHING_SCRIPT], cwd=tmp_path, check=True)
    assert len(list(tmp_path.rglob(".seldet-*-*"))) == 3
    with atomic_write(tmp_path / "active.h5") as active_path:
        active_path.touch()
        with Workers(1, cache=tmp_path / "cache"):
            check_writable(tmp_path / "b.h5")
        assert list(tmp_path.rglob(".seldet-*-*")) == [active_path]
