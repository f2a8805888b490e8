"""HDF5 files of plain arrays with an integrity check.

An HDF5 file may start with a user block of arbitrary bytes. Here it holds a format name and the SHA-256 of
the rest of the file, so a file of another type or a corrupt one is rejected before libhdf5 parses it.
"""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

import h5py

from .arrays import Array
from .errors import SeldetError
from .files import PathLike, atomic_write

_USER_BLOCK_BYTES = 512  # the minimum that HDF5 allows
_COMPRESSION_THRESHOLD_BYTES = 500_000


def write_checksummed_hdf5(
    path: PathLike, format_name: str, arrays: Mapping[str, Array], sync: bool = True
) -> None:
    """Write arrays to an HDF5 file atomically.

    Parameters
    ----------
    path : path-like
        The output file.
    format_name : str
        The file type, which the reader must also pass.
    arrays : mapping of str to ndarray
        The datasets by name. A `/` in a name creates a group.
    sync : bool
        Whether to call `fsync` before the rename.
    """
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=_USER_BLOCK_BYTES) as file:
        for dataset_name, array in arrays.items():
            # Integer tables stay uncompressed: decompressing them would dominate the load time.
            should_compress = array.dtype.kind == "f" and array.nbytes > _COMPRESSION_THRESHOLD_BYTES
            file.create_dataset(
                dataset_name,
                data=array,
                compression="gzip" if should_compress else None,
                shuffle=should_compress or None,
            )
    content = buffer.getbuffer()
    content[:_USER_BLOCK_BYTES] = _build_user_block(format_name, content)
    with atomic_write(path, sync) as temporary_path:
        temporary_path.write_bytes(content)


def read_checksummed_hdf5(path: PathLike, format_name: str) -> dict[str, Array]:
    """Read a file that `write_checksummed_hdf5` wrote.

    Parameters
    ----------
    path : path-like
        The input file.
    format_name : str
        The expected file type.

    Returns
    -------
    dict of str to ndarray
        The datasets by name.

    Raises
    ------
    SeldetError
        If the file is unreadable, of another type, or corrupt.
    """
    try:
        with Path(path).open("rb", buffering=0) as stream:
            if stream.read(len(format_name) + 1) != f"{format_name},".encode():
                raise SeldetError(f"{path}: not a {format_name} file")
            stream.seek(0)
            content = stream.read()
    except OSError as error:
        raise SeldetError(f"{path}: {error.strerror}") from error
    if not content.startswith(_build_user_block(format_name, memoryview(content))):
        raise SeldetError(f"{path}: checksum mismatch; the file is damaged or truncated")
    with h5py.File(io.BytesIO(content), "r") as file:
        member_names: list[str] = []
        file.visit(member_names.append)
        members = {name: file[name] for name in member_names}
        return {name: member[...] for name, member in members.items() if isinstance(member, h5py.Dataset)}


def _build_user_block(format_name: str, content: memoryview) -> bytes:
    checksum = hashlib.sha256(content[_USER_BLOCK_BYTES:]).hexdigest()
    return f"{format_name}, SHA-256 {checksum}".encode().ljust(_USER_BLOCK_BYTES)
