"""The Dask backend: function distribution, and the errors for a failed scheduler, worker or task."""

import inspect
import logging
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
from seldet import SeldetError
from seldet.cli.main import main
from seldet.imaging import read_image
from seldet.runtime.files import atomic_write
from seldet.runtime.parallel.workers import Workers

distributed = pytest.importorskip("distributed")

CLUSTER_OPTIONS = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "processes": False,
}
# A scheduler and a worker in one process, which exits without clean-up when a task is assigned.
CRASHING_CLUSTER_SCRIPT = f"""
import os, distributed

class CrashPlugin(distributed.SchedulerPlugin):
    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "processing":
            os._exit(1)

cluster = distributed.LocalCluster(n_workers=1, protocol="tcp", **{CLUSTER_OPTIONS})
cluster.scheduler.add_plugin(CrashPlugin())
print(cluster.scheduler_address, flush=True)
input()
"""


@pytest.fixture
def short_timeouts(monkeypatch):
    import dask

    monkeypatch.setattr("seldet.runtime.parallel.cluster.WORKER_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr("seldet.runtime.parallel.cluster._POLL_INTERVAL_SECONDS", 0.05)
    with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
        yield


def start_cluster(worker_count):
    return distributed.LocalCluster(n_workers=worker_count, protocol="tcp", **CLUSTER_OPTIONS)


@contextmanager
def start_crashing_cluster():
    command = [sys.executable, "-P", "-c", CRASHING_CLUSTER_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.parametrize("command", ["check", "propose", "train", "detect", "evaluate"])
@pytest.mark.usefixtures("short_timeouts")
def test_command_names_lost_scheduler(command, demo_run, tmp_path, capsys):
    arguments = {
        "check": [demo_run.dataset],
        "propose": [demo_run.dataset, "-o", tmp_path / "output.json"],
        "train": [demo_run.dataset, "-o", tmp_path / "output.h5", *demo_run.settings],
        "detect": [demo_run.model, demo_run.dataset, "-o", tmp_path / "output.json"],
        "evaluate": [demo_run.dataset, demo_run.model],
    }[command]
    with start_crashing_cluster() as (_, address):
        exit_code = main([command, *map(str, arguments), "--scheduler", address, "--quiet"])
    assert exit_code == 1 and list(tmp_path.iterdir()) == []
    assert capsys.readouterr().err.endswith(f"error: lost the connection to the scheduler {address}\n")


@pytest.mark.usefixtures("short_timeouts")
def test_scheduler_lost_between_maps_is_not_a_write_error(tmp_path):
    with start_crashing_cluster() as (process, address), Workers(scheduler=address) as workers:
        process.kill()
        process.wait()
        expected_error = pytest.raises(SeldetError, match=f"^lost the connection to the scheduler {address}$")
        with expected_error, atomic_write(tmp_path / "output"):
            list(workers.map(abs, [1], ""))


@pytest.mark.usefixtures("short_timeouts")
def test_lost_scheduler_prints_one_line_without_traceback(files, tmp_path):
    script = "import sys; from seldet.cli.main import main; sys.exit(main(sys.argv[1:]))"
    with start_crashing_cluster() as (_, address):
        arguments = [
            "propose",
            files.write_image("a.jpg"),
            "-o",
            tmp_path / "output.json",
            "--scheduler",
            address,
        ]
        completed_process = subprocess.run(
            [sys.executable, "-P", "-c", script, *arguments, "--quiet"], capture_output=True, text=True
        )
    assert (completed_process.returncode, completed_process.stderr) == (
        1,
        f"error: lost the connection to the scheduler {address}\n",
    )


@pytest.mark.usefixtures("short_timeouts")
def test_scheduler_shutdown_during_map_is_not_a_write_error(tmp_path):
    with start_cluster(1) as cluster, Workers(scheduler=cluster.scheduler_address) as workers:
        result_iterator = workers.map(abs, range(99), "")
        next(result_iterator)
        cluster.close()
        expected_error = pytest.raises(SeldetError, match=f"^lost the connection .* {workers.scheduler}$")
        with expected_error, atomic_write(tmp_path / "output"):
            list(result_iterator)


@pytest.mark.usefixtures("short_timeouts")
def test_cluster_without_workers_warns_and_times_out(caplog):
    with start_cluster(0) as cluster:
        address = cluster.scheduler_address
        expected_error = pytest.raises(SeldetError, match=f"^no worker joined .* {address} within 0.5 s")
        with expected_error, Workers(scheduler=address):
            pass
    assert caplog.text.count(f"{address} has no workers; waiting up to 0.5 s") == 1


def remove_workers(cluster):
    cluster.scale(0)
    while cluster.scheduler.workers:
        time.sleep(0.01)


@pytest.mark.usefixtures("short_timeouts")
def test_losing_last_worker_warns_and_times_out(caplog):
    with start_cluster(1) as cluster, Workers(scheduler=cluster.scheduler_address) as workers:
        result_iterator = workers.map(abs, range(99), "")
        next(result_iterator)
        remove_workers(cluster)
        with pytest.raises(SeldetError, match=f"^no worker joined .* {workers.scheduler} within 0.5 s"):
            list(result_iterator)
    assert caplog.text.count(f"{workers.scheduler} has no workers") == 1


@pytest.mark.usefixtures("short_timeouts")
def test_map_resumes_when_worker_joins_after_warning(monkeypatch):
    monkeypatch.setattr("seldet.runtime.parallel.cluster.WORKER_TIMEOUT_SECONDS", 60)
    with start_cluster(1) as cluster, Workers(scheduler=cluster.scheduler_address) as workers:
        monkeypatch.setattr(logging.getLogger("seldet"), "warning", lambda *_: cluster.scale(1))
        result_iterator = workers.map(abs, range(20), "")
        assert next(result_iterator) == 0
        remove_workers(cluster)
        assert list(result_iterator) == list(range(1, 20))


@pytest.mark.parametrize(("jobs", "use_cluster"), [(1, False), (2, False), (1, True)])
@pytest.mark.usefixtures("short_timeouts")
def test_task_os_error_names_its_own_file(tmp_path, jobs, use_cluster):
    with (
        start_cluster(1) as cluster,
        Workers(jobs, cluster.scheduler_address if use_cluster else None) as workers,
        pytest.raises(SeldetError, match=r"^\[Errno 2\] .*missing\.jpg"),
        atomic_write(tmp_path / "output"),
    ):
        list(workers.map(open, [tmp_path / "missing.jpg"], ""))


def test_function_is_sent_once_per_worker_and_map_survives_worker_crash(tmp_path):
    class Model:
        def __getstate__(self):
            return {"log_path": tmp_path / "unpickling.log"}

        def __setstate__(self, state):
            with state["log_path"].open("a") as log_file:
                print(os.getpid(), file=log_file)

    def square_item(model, item):
        if item == 9 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return item * item

    cluster = distributed.LocalCluster(n_workers=2, **CLUSTER_OPTIONS | {"processes": True})
    with cluster, Workers(scheduler=cluster.scheduler_address) as workers:
        squares = list(workers.map(partial(square_item, Model()), range(30), ""))
        assert squares == [item**2 for item in range(30)]
        with pytest.raises(SeldetError, match=r"missing\.jpg"):
            list(workers.map(read_image, ["missing.jpg"], ""))
    pids = (tmp_path / "unpickling.log").read_text().split()
    assert (tmp_path / "crashed").exists() and len(pids) == len(set(pids)) >= 2


def test_version_mismatch_names_worker_and_plugins_are_unregistered():
    def block_seldet_import():
        sys.modules["seldet"] = None

    def mock_other_version():
        sys.modules["seldet"] = SimpleNamespace(__version__="0.0.7")

    cluster = distributed.LocalCluster(n_workers=1, **CLUSTER_OPTIONS | {"processes": True})
    with cluster, distributed.Client(cluster) as client:
        initial_plugins = set(cluster.scheduler.worker_plugins)
        for patch_worker, expected_cause in [
            (block_seldet_import, "import of seldet"),
            (mock_other_version, "has seldet 0.0.7"),
        ]:
            client.run(patch_worker)
            message_pattern = f"worker tcp://127.0.0.1.*{expected_cause}.*every worker needs"
            with (
                pytest.raises(SeldetError, match=message_pattern),
                Workers(scheduler=cluster.scheduler_address) as workers,
            ):
                list(workers.map(abs, [1], ""))
        client.run(lambda: sys.modules.pop("seldet") and None)
        with Workers(scheduler=cluster.scheduler_address) as workers:
            result_iterator = workers.map(abs, range(-9, 0), "")
            assert next(result_iterator) == 9
        assert set(cluster.scheduler.worker_plugins) == initial_plugins


def test_reconnection_failure_is_not_logged_while_connected():
    """Dask logs this if its reconnection times out before a pending request does."""
    dask_logger, message = logging.getLogger("distributed.client"), "Failed to reconnect to scheduler"
    record = dask_logger.makeRecord(dask_logger.name, logging.ERROR, "", 0, message, (), None)
    assert message in inspect.getsource(distributed.Client)
    with start_cluster(1) as cluster, Workers(scheduler=cluster.scheduler_address):
        assert not dask_logger.filter(record)
    assert dask_logger.filter(record)
