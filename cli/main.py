"""The entry point. Each subcommand is a module with `add_arguments(parser)` and `run_command(args)`."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..runtime.errors import SeldetError
from .signals import handle_interrupts

COMMANDS = {
    "demo": "train and evaluate a detector on a small synthetic dataset",
    "check": "list a dataset's problems, classes and box sizes",
    "propose": "generate region proposals by selective search",
    "train": "train a detector on labelled images",
    "detect": "detect objects in images or videos",
    "evaluate": "evaluate a model, results files or proposals against a dataset",
    "info": "show a model's classes, thresholds and validation metrics",
    "cache": "show the cache's location and size, or clear it",
    "reproduce": "run an experiment from the papers",
}

_SIGNAL_EXIT_STATUS_BASE = 128  # by shell convention, the exit status is this plus the signal number

logger = logging.getLogger("seldet")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line.

    Parameters
    ----------
    arguments : sequence of str, optional
        The arguments, without the program name. The default is `sys.argv[1:]`.

    Returns
    -------
    int
        The exit status: 0 on success, 1 on an error, or 128 plus the signal number if interrupted.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    _configure_process()
    handler = logging.StreamHandler()
    handler.setFormatter(_LevelPrefixFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    with handle_interrupts() as received_signals:
        try:
            return _dispatch_command(arguments)
        except BaseException as error:
            if not received_signals and not isinstance(error, KeyboardInterrupt):
                raise
            logger.error("interrupted")
            return _SIGNAL_EXIT_STATUS_BASE + (received_signals[0] if received_signals else signal.SIGINT)
        finally:
            logger.removeHandler(handler)


def _configure_process() -> None:
    """Configure libraries and standard output. This must run before NumPy and OpenCV are imported."""
    # seldet schedules its own threads; by default each library starts one thread per core on import.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))
    # These libraries' messages omit the file path, which seldet's own messages include.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    logging.getLogger("tifffile").disabled = True
    warnings.filterwarnings("ignore", module="PIL")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that cannot be encoded must not abort the run
        sys.stdout.reconfigure(errors="backslashreplace")


def _dispatch_command(arguments: Sequence[str]) -> int:
    # This import is slow, so it runs after the signal handlers are installed.
    from tqdm.contrib.logging import logging_redirect_tqdm

    try:
        args = _build_parser(arguments).parse_args(arguments)
        with logging_redirect_tqdm([logger]):
            exit_status = int(args.run_command(args))
        sys.stdout.flush()
        return exit_status
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SeldetError, OSError) as error:
        logger.error("%s", error)
    except MemoryError:
        logger.error("out of memory; reduce --jobs")
    return 1


class _LevelPrefixFormatter(logging.Formatter):
    """Prefix warnings and errors with their level."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


def _build_parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="seldet", description="Object detection by selective search.")
    parser.add_argument("--version", action="version", version=f"seldet {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = subparsers.add_parser(command, help=summary, description=description)
        if command in arguments[:1]:  # import only the requested command, to minimize startup time
            module = importlib.import_module(f".{command}", __package__)
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    return parser
