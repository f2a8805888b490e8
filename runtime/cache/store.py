"""An on-disk cache of computed arrays, with one checksummed file per entry."""

import dataclasses
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs

from ..arrays import Array
from ..errors import SeldetError
from ..files import PathLike, atomic_write, escape_file_name
from .array_files import read_arrays, write_arrays
from .eviction import ENTRY_SUFFIX, record_write, remove_entry

type CacheEntry = dict[str, Array]

_MIN_FREE_BYTES = 500_000_000  # the same disk may also have to hold the outputs


class Cache:
    """A content-addressed store of dicts of arrays, shared safely by threads and processes.

    If the directory is not writable, the cache logs one warning and stores nothing.

    Parameters
    ----------
    directory : path-like, optional
        The root directory. The default is `$SELDET_CACHE`, or else the platform's user cache directory.
    """

    def __init__(self, directory: PathLike | None = None) -> None:
        directory = directory or os.environ.get("SELDET_CACHE") or platformdirs.user_cache_dir("seldet")
        self.directory = Path(directory).expanduser().absolute()

    def get_or_compute(
        self, namespace: str, key: object, compute: Callable[[], Mapping[str, Array]]
    ) -> CacheEntry:
        """Return an entry, computing and storing it if it is missing or corrupt.

        Parameters
        ----------
        namespace : str
            The entry's subdirectory.
        key : object
            Everything that the arrays depend on, including the algorithm's version. See `compute_digest`.
        compute : callable
            Called without arguments on a cache miss. It returns the arrays by name.

        Returns
        -------
        dict of str to ndarray
            The cached or computed arrays.
        """
        entry = self.load(namespace, key)
        if entry is None:
            entry = {array_name: np.asarray(array) for array_name, array in compute().items()}
            self.store(namespace, key, entry)
        return entry

    def load(self, namespace: str, key: object) -> CacheEntry | None:
        """Return an entry and update its access time, or return None if it is missing or corrupt."""
        path = self.get_path(namespace, key)
        entry = None
        with suppress(OSError), path.open("rb") as file:
            entry = read_arrays(file, path.stem)  # rejects a file that was written for another key
            os.utime(path)
        return entry

    def store(self, namespace: str, key: object, entry: Mapping[str, Array]) -> None:
        """Add or replace an entry, if the disk has enough free space."""
        path = self.get_path(namespace, key)
        arrays = {array_name: np.asarray(array) for array_name, array in entry.items()}
        uncompressed_size = sum(array.nbytes for array in arrays.values())
        try:
            with atomic_write(path, sync=False) as temporary_path:  # checksums detect a power loss
                disk_usage = shutil.disk_usage(path.parent)
                if disk_usage.free - uncompressed_size < min(_MIN_FREE_BYTES, disk_usage.total // 10):
                    raise SeldetError("the disk is nearly full")
                with temporary_path.open("wb") as file:
                    write_arrays(file, path.stem, arrays)
                    file_size = file.tell()
            record_write(self.directory, path, file_size)
        except (SeldetError, OSError) as error:
            if not os.path.exists(path):  # noqa: PTH110 (Windows cannot replace a file that is open)
                _warn_unwritable_once(self.directory, str(error).rpartition(": ")[2])

    def delete_namespace(self, namespace: str) -> None:
        """Remove every entry of `namespace`."""
        with suppress(OSError):
            for path in list((self.directory / escape_file_name(namespace)).glob(f"*/*{ENTRY_SUFFIX}")):
                remove_entry(path)

    def get_path(self, namespace: str, key: object) -> Path:
        """Return the path of an entry, which need not exist."""
        digest = compute_digest(key)
        return self.directory / escape_file_name(namespace) / digest[:2] / f"{digest}{ENTRY_SUFFIX}"


def compute_digest(key: object) -> str:
    """Compute a hash that is stable across processes.

    Parameters
    ----------
    key : object
        Any nesting of JSON-serializable values, dataclasses, NumPy scalars and arrays.

    Returns
    -------
    str
        40 hexadecimal digits.
    """
    return hashlib.sha256(json.dumps(key, sort_keys=True, default=_to_json_value).encode()).hexdigest()[:40]


def _to_json_value(key_part: object) -> object:
    if dataclasses.is_dataclass(key_part):
        return {field.name: getattr(key_part, field.name) for field in dataclasses.fields(key_part)}
    if isinstance(key_part, np.generic):
        return key_part.item()
    if isinstance(key_part, np.ndarray) and not key_part.dtype.hasobject:
        return [key_part.dtype.str, key_part.shape, hashlib.sha256(key_part.tobytes()).hexdigest()]
    raise TypeError(f"unsupported type in a cache key: {type(key_part).__name__}")


@cache
def _warn_unwritable_once(directory: Path, cause: str) -> None:
    message = "cannot write to the cache %s (%s); results are unaffected, but the run may be much slower"
    logging.getLogger("seldet").warning(message, directory, cause)
