import signal
import subprocess
import sys
import time

import pytest
from seldet.cli import info
from seldet.cli.main import main


def restore_default_sigint():
    """Undo the `SIG_IGN` that a background job inherits."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_prints_one_error_and_removes_temporary_files(demo_run, tmp_path, signal_number, main_script):
    arguments = ["detect", demo_run.model, demo_run.dataset, "-q", "-j", "2", "-o", tmp_path / "out.jsonl"]
    with subprocess.Popen(
        [sys.executable, "-P", "-c", main_script, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restore_default_sigint,
    ) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob(".seldet-*")):
            time.sleep(0.002)
        process.send_signal(signal_number)
        assert (process.stderr.read(), process.wait()) == ("error: interrupted\n", 128 + signal_number)
    assert not list(tmp_path.iterdir())


def convert_interrupt_to_import_error(args):
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        raise ImportError from None


def raise_signal_in_finalizer(args):
    class SignallingFinalizer:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    SignallingFinalizer()
    for _ in range(6000):
        time.sleep(0.01)


@pytest.mark.parametrize("run_command", [convert_interrupt_to_import_error, raise_signal_in_finalizer])
def test_signal_is_handled_when_exception_is_converted_or_discarded(monkeypatch, capsys, run_command):
    monkeypatch.setattr(info, "run_command", run_command)
    assert main(["info", "model.h5"]) == 143 and capsys.readouterr().err == "error: interrupted\n"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
