"""Commands with unwritable directories, a file size limit, or no file locking."""

import fcntl
import resource
import subprocess
import sys

from seldet.datasets.results.proposal_files import is_proposal_file, read_proposals

# File permissions do not apply to root, so an audit hook denies every write.
DENY_WRITES_SCRIPT = """
import os, sys
def deny_writes(event, args):
    if event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        if not str(args[0]).startswith("/dev/"):
            raise PermissionError(13, "Permission denied")
sys.addaudithook(deny_writes)
"""


def test_unwritable_cache_does_not_change_results(seldet, demo_run, files, tmp_path):
    cache_options = ("--cache", files.write_file("a file", "") / "cache")
    inputs, model_path = (demo_run.dataset, "--split", "test"), tmp_path / "model.h5"
    for command in ("propose",), ("detect", demo_run.model):
        cli_result = seldet(*command, *inputs, *cache_options)
        assert (cli_result.status, cli_result.output) == (0, seldet(*command, *inputs).output)
    assert seldet("train", demo_run.dataset, "-o", model_path, *demo_run.settings, *cache_options).status == 0
    assert model_path.read_bytes() == demo_run.model.read_bytes()


def test_commands_run_on_read_only_filesystem(seldet, demo_run, files, main_script):
    image_path = demo_run.dataset / "JPEGImages/test-00.jpg"
    # The in-process runs also compile the kernels, which the subprocesses then load from the cache.
    cases = [
        (["--help"], "usage"),
        (["detect", demo_run.model, image_path], seldet("detect", demo_run.model, image_path).output),
        (["propose", image_path, "--cache", files.root], seldet("propose", image_path).output),
    ]
    for arguments, expected_output in cases:
        process = subprocess.run(
            [sys.executable, "-P", "-c", DENY_WRITES_SCRIPT + main_script, *arguments],
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0 and process.stdout.startswith(expected_output), process.stderr


def test_write_failure_prints_one_error_and_preserves_existing_file(seldet, demo_run, files, main_script):
    arguments, output_path = (
        ["propose", demo_run.dataset, "--split", "test"],
        files.write_file("out.h5", "previous"),
    )
    assert seldet(*arguments).status == 0
    process = subprocess.run(
        [sys.executable, "-P", "-c", main_script, *arguments, "-q", "--overwrite", "-o", output_path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert (process.returncode, process.stderr) == (1, f"error: cannot write {output_path}: File too large\n")
    assert [path.read_text() for path in files.root.iterdir()] == ["previous"]


def test_proposal_file_is_read_without_locking(seldet, files, tmp_path):
    output_path = tmp_path / "out.h5"
    assert seldet("propose", files.write_image("a.png"), "-o", output_path).status == 0
    with output_path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # makes other lock requests fail, as on a mount without locking
        assert is_proposal_file(output_path) and len(next(read_proposals(output_path, ["a"])))
