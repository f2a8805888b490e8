"""Atomic writes, output path checks, file name escaping and text input."""

import os
import stat
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from .errors import SeldetError
from .temporary_files import make_temporary_name, remove_stale_files

type PathLike = str | os.PathLike[str]

_RESERVED_CHARACTERS = '%<>:"/\\|?*'


@contextmanager
def atomic_write(path: PathLike, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    Missing parent directories are created. A replaced file keeps its permissions.

    Parameters
    ----------
    path : path-like
        The output file.
    sync : bool
        Whether to call `fsync` before the rename, which protects against power loss but blocks on the disk.

    Yields
    ------
    Path
        A path in the same directory, with the same suffix.

    Raises
    ------
    SeldetError
        If `path` is write-protected or not a regular file, or on an `OSError` in the block.
    """
    target_path = Path(path).resolve()
    with _convert_write_errors(path):
        check_replaceable(path)
        target_path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target_path.with_name(make_temporary_name(target_path.suffix))
        try:
            target_stat = None
            with suppress(FileNotFoundError):
                target_stat = target_path.stat()
                temporary_path.touch(0o600, exist_ok=False)  # private until it has the target's mode
            yield temporary_path
            if sync:
                with temporary_path.open("r+b") as file:
                    os.fsync(file.fileno())
            if target_stat:
                _copy_permissions(target_stat, temporary_path)
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)


def check_writable(path: PathLike, is_directory: bool = False) -> None:
    """Check an output path before any computation, and remove stale temporary files from its directory.

    Parameters
    ----------
    path : path-like
        The output path, which need not exist.
    is_directory : bool
        Whether the output is a directory.

    Raises
    ------
    SeldetError
        If `path` cannot be written.
    """
    target_path = Path(path).resolve()
    with _convert_write_errors(path):
        if not is_directory:
            check_replaceable(path)
            if target_path.exists() and not os.access(target_path, os.W_OK):  # owned by another user
                raise SeldetError(f"cannot write {path}: it is write-protected")
            target_path = target_path.parent
        existing_ancestor = next(parent for parent in (target_path, *target_path.parents) if parent.exists())
        if not existing_ancestor.is_dir():
            raise SeldetError(f"cannot write {path}: {existing_ancestor} is not a directory")
        tempfile.TemporaryFile(dir=existing_ancestor).close()
    remove_stale_files(target_path)


def check_replaceable(path: PathLike) -> None:
    """Raise `SeldetError` unless `path` is absent, or a regular file that is not write-protected."""
    if Path(path).exists() and not Path(path).is_file():
        file_type = "a directory" if Path(path).is_dir() else "not a regular file"
        raise SeldetError(f"cannot write {path}: it is {file_type}")
    if is_write_protected(path):
        raise SeldetError(f"cannot write {path}: it is write-protected")


def is_write_protected(path: PathLike) -> bool:
    """Return whether `path` exists and lacks owner write permission, which a rename would ignore."""
    with suppress(OSError):
        return not Path(path).stat().st_mode & stat.S_IWUSR
    return False


def escape_file_name(text: str) -> str:
    """Percent-encode `text` as one portable, non-hidden file name. `urllib.parse.unquote` is the inverse.

    >>> escape_file_name("../hot dog")
    '%2E.%2Fhot dog'
    """
    escaped_name = "".join(
        quote(character, safe="") if character in _RESERVED_CHARACTERS or character < " " else character
        for character in text
    )
    return "%2E" + escaped_name[1:] if escaped_name.startswith(".") else escaped_name


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC. macOS and other systems store é as e and a combining accent."""
    return unicodedata.normalize("NFC", text)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the 1-based line number and stripped text of each non-blank line of a UTF-8 file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                if "\0" in line:
                    raise UnicodeError
                if text := line.strip():
                    yield line_number, text
    except UnicodeError:
        raise SeldetError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise SeldetError(f"{path}: {error.strerror}") from error


def _copy_permissions(source_stat: os.stat_result, path: Path) -> None:
    if (path.stat().st_uid, path.stat().st_gid) != (source_stat.st_uid, source_stat.st_gid):
        with suppress(OSError):  # only a group member may set the group, and only root the owner
            os.chown(path, -1, source_stat.st_gid)
            os.chown(path, source_stat.st_uid, -1)
    with suppress(PermissionError):  # FAT and some network file systems have no mode bits
        path.chmod(stat.S_IMODE(source_stat.st_mode))


@contextmanager
def _convert_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` to a `SeldetError` that names `path`."""
    try:
        yield
    except BrokenPipeError:  # raised by standard output, never by a regular file
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise SeldetError(f"cannot write {path}: {cause}") from error
