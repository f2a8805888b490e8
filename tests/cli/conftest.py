from types import SimpleNamespace

import pytest
from seldet.cli.main import main


@pytest.fixture
def seldet(capsys):
    """Run a command line in-process; return its exit `status`, stdout `output` and stderr `messages`."""

    def run_command(*arguments):
        exit_status = main([*map(str, arguments), "--jobs", "1", "--quiet"])
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(status=exit_status, output=stdout, messages=stderr)

    return run_command


@pytest.fixture
def jpeg_bytes(demo_run):
    """An encoded test image in which the small model detects objects."""
    return (demo_run.dataset / "JPEGImages/test-00.jpg").read_bytes()


@pytest.fixture
def image_directory(files, jpeg_bytes):
    """A directory with two copies of the test image, one with a non-ASCII name."""
    for stem in ("a", "кот #1"):
        files.write_file(f"{stem}.jpg", jpeg_bytes)
    return files.root


@pytest.fixture
def main_script():
    """The source for `python -c` that runs the command line in a subprocess."""
    return "import sys; from seldet.cli.main import main; sys.exit(main())"
