"""Loading the backbone sends no telemetry, and requests only the pinned revision, once."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from seldet.features.network.backbone import MODEL_ID, REVISION, SHA256, resolve_weights_path

# The audit hook aborts the import, so that even a failing test never starts ONNX Runtime's telemetry.
LOAD_SCRIPT = """
import os, sys

def check_import(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"

def run_backbone(_=None):
    sys.addaudithook(check_import)
    import numpy as np
    from seldet.features.network.backbone import get_backbone
    assert get_backbone().compute_embeddings(np.zeros((14, 14, 3), np.uint8)).shape == (1, 1, 384)
    return os.getpid()
"""
PROCESS_SCRIPTS = {
    "main": "run_backbone()",
    "loky": """
from seldet.runtime.parallel.workers import _create_process_pool
with _create_process_pool(1) as pool:
    assert pool.submit(run_backbone).result() != os.getpid()
""",
    "dask": """
from distributed import LocalCluster
from seldet.runtime.parallel.workers import Workers
with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
    with Workers(scheduler=cluster.scheduler_address) as workers:
        assert list(workers.map(run_backbone, [0], "")) != [os.getpid()]
""",
}


@pytest.fixture
def weights_path(backbone):
    return resolve_weights_path(os.environ.get("SELDET_BACKBONE"))


def run_script(script, home_directory, **environment_overrides):
    """Inherit few variables: `CI`, `GITHUB_ACTIONS` and others may disable telemetry by themselves."""
    inherited_names = "PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "SYSTEMROOT", "SELDET_CACHE"
    environment = {name: os.environ[name] for name in inherited_names if name in os.environ}
    environment |= dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA"], str(home_directory))
    environment |= {"XDG_CACHE_HOME": str(home_directory / "cache"), **environment_overrides}
    command = [sys.executable, "-P", "-c", LOAD_SCRIPT + script]
    subprocess.run(command, env=environment, cwd=home_directory, check=True, timeout=300)


@pytest.mark.parametrize("process_type", PROCESS_SCRIPTS)
def test_backbone_writes_no_device_id_or_event_database(weights_path, tmp_path, process_type):
    if process_type == "dask":
        pytest.importorskip("distributed")
    run_script(PROCESS_SCRIPTS[process_type], tmp_path, SELDET_BACKBONE=str(weights_path.parent))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.fixture
def mock_hub(weights_path):
    """A loopback server that has the weights at `REVISION` only, and records each request."""
    weights_url_path = f"/{MODEL_ID}/resolve/{REVISION}/model.safetensors"
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.path, self.headers["User-Agent"]))
            if self.path != weights_url_path:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", f'"{SHA256}"')
            self.send_header("Content-Length", str(weights_path.stat().st_size))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if self.path == weights_url_path:
                self.wfile.write(weights_path.read_bytes())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield SimpleNamespace(endpoint=endpoint, requests=requests, weights_url_path=weights_url_path)
        server.shutdown()


@pytest.mark.parametrize("import_statement", ["", "from huggingface_hub import hf_hub_download"])
def test_pinned_revision_is_downloaded_once_without_telemetry(mock_hub, tmp_path, import_statement):
    assert re.fullmatch("[0-9a-f]{40}", REVISION)
    script = f"{import_statement}\nrun_backbone()"
    run_script(script, tmp_path, HF_ENDPOINT=mock_hub.endpoint)
    assert {path for path, _ in mock_hub.requests} == {mock_hub.weights_url_path}
    assert not any(re.search("agent/|torch/", user_agent) for _, user_agent in mock_hub.requests)
    mock_hub.requests.clear()
    run_script(script, tmp_path, HF_ENDPOINT=mock_hub.endpoint)
    assert mock_hub.requests == []
