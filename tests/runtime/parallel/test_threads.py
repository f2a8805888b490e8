import subprocess
import sys

import cv2
from seldet.runtime.parallel.workers import Workers
from threadpoolctl import threadpool_info

# Mocks a host with 64 CPUs and a cgroup quota of 3.
CGROUP_QUOTA_SCRIPT = """
import builtins, io, os

quota_path, original_exists, original_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda pid: set(range(64))
os.path.exists = lambda path: path == quota_path or original_exists(path)
builtins.open = lambda path, *args, **kwargs: (
    io.StringIO("300000 100000") if path == quota_path else original_open(path, *args, **kwargs)
)
from seldet.runtime.parallel.threads import resolve_job_count
print(resolve_job_count(None))
"""


def test_library_threads_are_limited_and_restored():
    def get_thread_counts(_=None):
        return [cv2.getNumThreads(), *(pool["num_threads"] for pool in threadpool_info())]

    initial_counts = get_thread_counts()
    with Workers(2) as workers:
        assert {count for counts in workers.map(get_thread_counts, "ab", "") for count in counts} == {1}
    assert get_thread_counts() == initial_counts


def test_default_job_count_respects_cgroup_quota():
    assert subprocess.check_output([sys.executable, "-P", "-c", CGROUP_QUOTA_SCRIPT], text=True) == "3\n"
