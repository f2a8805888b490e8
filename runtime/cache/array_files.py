"""The file format of a cache entry: a JSON header, then each array compressed with Zstandard.

The header and each array have a CRC-32. Training reads each entry many times, from several threads. Unlike
HDF5 or `.npz`, this format decompresses directly into the arrays, with minimal parsing and no lock.
"""

import json
import zlib
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
from imagecodecs import zstd_decode, zstd_encode
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ..arrays import Array

_COMPRESSION_LEVEL = 1  # the fastest level that entropy-codes literals


def write_arrays(file: BinaryIO, entry_id: str, arrays: Mapping[str, Array]) -> None:
    """Serialize named arrays.

    Parameters
    ----------
    file : binary file
        The output stream.
    entry_id : str
        An identifier that `read_arrays` verifies.
    arrays : mapping of str to ndarray
        Arrays of any shape, and any dtype except `object`.
    """
    payloads = [zstd_encode(array.tobytes(), _COMPRESSION_LEVEL) for array in arrays.values()]
    metadata = [
        (array_name, dtype_to_descr(array.dtype), array.shape, len(payload), zlib.crc32(payload))
        for (array_name, array), payload in zip(arrays.items(), payloads, strict=True)
    ]
    header = json.dumps(metadata).encode() + b"\n"
    file.writelines([_format_checksum_line(entry_id, header), header, *payloads])


def read_arrays(file: BinaryIO, entry_id: str) -> dict[str, Array] | None:
    """Deserialize the output of `write_arrays`.

    Parameters
    ----------
    file : binary file
        The input stream.
    entry_id : str
        The expected identifier.

    Returns
    -------
    dict of str to ndarray, or None
        Writable arrays, or None if the file is corrupt or has another `entry_id`.
    """
    checksum_line, header = file.readline(), file.readline()
    if checksum_line != _format_checksum_line(entry_id, header):
        return None
    arrays = {}
    for array_name, dtype_descriptor, shape, payload_size, crc in json.loads(header):
        if zlib.crc32(payload := file.read(payload_size)) != crc:
            return None
        arrays[array_name] = np.empty(shape, descr_to_dtype(dtype_descriptor))
        zstd_decode(payload, out=arrays[array_name].reshape(-1).view(np.uint8).data)
    return arrays


def _format_checksum_line(entry_id: str, header: bytes) -> bytes:
    return f"seldet cache {entry_id}, zstd, CRC-32 {zlib.crc32(header):08x}\n".encode()
