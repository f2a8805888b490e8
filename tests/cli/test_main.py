import os
import subprocess
import sys

import pytest
from seldet.cli.main import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
def test_command_prints_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: seldet {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("check {empty}", "no images and no annotations"),
        ("train {empty} -o {empty}/m.h5", "no images and no annotations"),
        ("train {dataset} --split tset -o {empty}/m.h5", "no split 'tset'"),
        ("train {dataset} --stride 0 -o {empty}/m.h5", "stride must be"),
        ("train {dataset} -o {photo}/m.h5", "is not a directory"),
        ("train {dataset} -o {photo}", "not a .jpg file"),
        ("detect {photo} {photo}", "photo.jpg"),
        ("detect {model} {empty}", "no images"),
        ("detect {model} {photo} -o {model}", "not a .h5 file"),
        ("detect {model} {photo} --format voc", "specify it with -o"),
        ("detect {model} {photo} --explain", "requires --draw"),
        ("detect {model} {photo} --threshold 50", "threshold must be at most 1, got 50"),
        ("evaluate {dataset} {photo}", "photo.jpg"),
        ("evaluate {dataset} {empty}/absent.h5", "such file"),
        ("evaluate {dataset} {model} --report {empty}", "it is a directory"),
        ("demo -o {dataset}", "the demo did not create"),
    ],
)
def test_invalid_input_fails_early_with_one_error_line(
    seldet, demo_run, files, command_line, expected_message
):
    (files.root / "empty").mkdir()
    paths = vars(demo_run) | {"empty": files.root / "empty", "photo": files.write_image("photo.jpg")}
    cli_result = seldet(*(argument.format(**paths) for argument in command_line.split()))
    assert (cli_result.status, cli_result.output) == (1, "")
    (message,) = cli_result.messages.splitlines()
    assert message.startswith("error: ") and expected_message in message


def test_process_escapes_non_ascii_output_and_limits_threads_and_imports(files):
    files.write_samples("a", objects=[("кот", 1, 1, 20, 20)])
    script = (
        "import sys; from seldet.cli.main import main; main(sys.argv[1:]); import seldet.cli.propose;"
        "from threadpoolctl import threadpool_info;"
        "assert all(pool['num_threads'] == 1 for pool in threadpool_info());"
        "slow_modules = {'sklearn', 'matplotlib', 'dask', 'jinja2', 'scipy.sparse', 'seldet.detector'};"
        "print(sorted(slow_modules & sys.modules.keys()))"
    )
    process = subprocess.run(
        [sys.executable, "-P", "-c", script, "check", files.root],
        env=os.environ | {"PYTHONIOENCODING": "ascii", "OPENBLAS_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert r"\u043a\u043e\u0442" in process.stdout and process.stdout.endswith("[]\n")


def test_only_training_commands_import_training():
    modules = [f"seldet.cli.{command}" for command in COMMANDS.keys() - {"train", "demo", "reproduce"}]
    script = f"import sys, {', '.join(modules)}; print('seldet.training' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "False\n"
