import errno
import itertools
import os
import re
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest
from seldet import SeldetError
from seldet.imaging import read_image
from seldet.runtime.files import atomic_write
from seldet.runtime.parallel.workers import Workers, call_or_return_error


@pytest.mark.parametrize("jobs", [1, 3])
def test_map_preserves_order_and_bounds_prefetch(jobs):
    started_items = []

    def negate_item(item):
        started_items.append(item)
        return -item

    with Workers(jobs) as workers:
        for index, negated_item in enumerate(workers.map(negate_item, range(99), "")):
            assert negated_item == -index and len(started_items) <= index + 4 * jobs
    assert len(started_items) == 99


def test_tasks_run_concurrently():
    barrier = threading.Barrier(2, timeout=60)
    assert sorted(Workers(2).map(lambda _: barrier.wait(), "ab", "")) == [0, 1]


def test_task_error_propagates_unless_returned(files):
    paths = [files.write_file("invalid.jpg", "?"), files.write_image("valid.jpg")]
    with pytest.raises(SeldetError, match=r"invalid\.jpg"):
        list(Workers(2).map(read_image, paths, ""))
    error, image = Workers(2).map(partial(call_or_return_error, read_image), paths, "")
    assert isinstance(error, SeldetError) and image.shape == (48, 64, 3)


def test_progress_bar_uses_tqdm_format_on_stderr(capsys):
    list(Workers(1, progress=True).map(abs, range(3), "counting"))
    stdout, stderr = capsys.readouterr()
    assert stdout == "" and re.search(r"counting: 100%.* 3/3 \[\d\d:\d\d<\d\d:\d\d, ", stderr)


def test_lightweight_tasks_run_in_subprocesses_and_preserve_order():
    with Workers(jobs=2) as workers:
        item_pid_pairs = list(
            workers.map(lambda item: (item, os.getpid()), range(500), "", is_lightweight=True)
        )
    assert [item for item, _ in item_pid_pairs] == list(range(500))
    assert os.getpid() not in {pid for _, pid in item_pid_pairs}


@pytest.mark.parametrize("jobs", [1, 3])
def test_infinite_iterable_is_consumed_lazily(jobs):
    counter = itertools.count()
    assert list(itertools.islice(Workers(jobs, progress=True).map(abs, counter, ""), 5)) == [0, 1, 2, 3, 4]
    assert next(counter) <= 5 + 4 * jobs


def test_worker_process_exits_when_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        script = (
            "from seldet.runtime.parallel.workers import _exit_with_parent; "
            f"print(flush=True); _exit_with_parent({parent.pid})"
        )
        with subprocess.Popen([sys.executable, "-P", "-c", script], stdout=subprocess.PIPE) as child:
            assert child.stdout.readline() and child.poll() is None
            parent.kill()
            assert child.wait(60) == 1


def test_background_task_runs_in_subprocess_and_is_killed_on_exit(tmp_path):
    def record_pid_and_sleep():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    with Workers(2) as workers:
        workers.start_in_background(record_pid_and_sleep)
        for _ in range(600):
            if pids := [int(path.name) for path in tmp_path.iterdir()]:
                break
            time.sleep(0.05)
    assert pids != [os.getpid()] and not psutil.pid_exists(pids[0])


def test_process_start_failure_is_not_a_write_error(tmp_path, monkeypatch):
    def raise_os_error(process_count):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("seldet.runtime.parallel.workers._create_process_pool", raise_os_error)
    with pytest.raises(SeldetError, match=r"^\[Errno 24\]"), atomic_write(tmp_path / "output"):
        list(Workers(2).map(abs, range(500), "", is_lightweight=True))


def test_os_error_from_input_iterable_keeps_its_type(tmp_path):
    with pytest.raises(FileNotFoundError):
        list(Workers(2).map(len, (path.read_bytes() for path in [tmp_path / "missing.jpg"]), ""))
