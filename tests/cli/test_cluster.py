import os
import signal

import pytest

distributed = pytest.importorskip("distributed")


def test_cluster_results_match_local_results_after_worker_failure(seldet, demo_run, tmp_path):
    class WorkerFailurePlugin(distributed.SchedulerPlugin):
        """Terminates the worker that completes the 40th task, which is during training."""

        completed_task_count = 0

        def transition(self, key, start, finish, *args, worker=None, **kwargs):
            self.completed_task_count += finish == "memory"
            if finish == "memory" and self.completed_task_count == 40:
                os.kill(worker_pids[worker], signal.SIGTERM)

    local_cluster_settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    model_path, inputs = tmp_path / "model.h5", [demo_run.dataset, "--split", "test"]
    with distributed.LocalCluster(**local_cluster_settings) as cluster:
        worker_pids = {nanny.worker_address: nanny.pid for nanny in cluster.workers.values()}
        plugin = WorkerFailurePlugin()
        cluster.scheduler.add_plugin(plugin)
        cluster_options = ["--scheduler", cluster.scheduler_address, "--cache", tmp_path / "cache"]
        assert (
            seldet("train", demo_run.dataset, "-o", model_path, *demo_run.settings, *cluster_options).status
            == 0
        )
        detections_jsonl = seldet("detect", model_path, *inputs, *cluster_options).output
        proposals_jsonl = seldet("propose", *inputs, *cluster_options).output
        assert plugin.completed_task_count > 40 and set(cluster.scheduler.workers) != set(worker_pids)
    assert (
        detections_jsonl.count("label") >= 3
        and detections_jsonl == seldet("detect", demo_run.model, *inputs).output
    )
    assert proposals_jsonl.count("boxes") == 3 and proposals_jsonl == seldet("propose", *inputs).output
