"""Streaming access to HDF5 files that do not fit in memory.

libhdf5 receives a Python file object and therefore takes no file lock, which some NFS servers do not support.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from .files import atomic_write


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Yield `path` as a read-only `h5py.File`."""
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        yield file


@contextmanager
def create_hdf5(path: Path) -> Iterator[Any]:
    """Yield a new `h5py.File`, which atomically replaces `path` if the block raises no exception."""
    with atomic_write(path) as temporary_path, _DeferredErrorFile(temporary_path, "w+") as stream:
        with h5py.File(stream, "w") as file:
            yield file
        if stream.write_error:
            raise stream.write_error


class _DeferredErrorFile(io.FileIO):
    """A file that records a write error, such as a full disk. Raising it in libhdf5 crashes Python."""

    write_error: BaseException | None = None

    def write(self, content: Any) -> int:
        remaining_bytes = memoryview(content)
        try:
            while remaining_bytes and not self.write_error:
                remaining_bytes = remaining_bytes[super().write(remaining_bytes) :]
        except (OSError, KeyboardInterrupt) as error:
            self.write_error = error.with_traceback(None)
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.write_error else super().truncate(size)
