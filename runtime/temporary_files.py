"""Temporary files whose names identify their process, so that a later run can remove stale ones."""

import os
import platform
import re
import secrets
import time
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

TEMPORARY_FILE_GLOB = ".seldet-*"
# Applies to the files of other hosts, where it is unknown whether the process is running.
STALE_FILE_TIMEOUT_SECONDS = 7 * 24 * 3600

_NAME_PATTERN = re.compile(r"\.seldet-(?P<host_id>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}(\.[^.]*)?")


def make_temporary_name(suffix: str = "") -> str:
    """Return a hidden file name that is unique across threads, processes and hosts."""
    return f".seldet-{_get_host_id()}-{os.getpid()}-{secrets.token_hex(4)}{suffix}"


def remove_stale_files(directory: Path) -> int:
    """Remove the temporary files in `directory` whose process has exited, and return their count."""
    removed_count = 0
    for path in directory.glob(TEMPORARY_FILE_GLOB):
        with suppress(OSError):
            if _is_stale(path):
                path.unlink()
                removed_count += 1
    return removed_count


def _is_stale(path: Path) -> bool:
    import psutil  # slow to import, and temporary files are rarely present

    if not (match := _NAME_PATTERN.fullmatch(path.name)):
        return False
    if match["host_id"] == _get_host_id():
        return not psutil.pid_exists(int(match["pid"]))
    return time.time() - path.stat().st_mtime > STALE_FILE_TIMEOUT_SECONDS


@cache
def _get_host_id() -> str:
    """Hash the host name and PID namespace. Containers may share the former but not the latter."""
    pid_namespace = os.path.realpath("/proc/self/ns/pid").rpartition(":")[2]
    return f"{zlib.crc32((platform.node() + pid_namespace).encode()):08x}"
