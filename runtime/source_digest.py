"""A hash of a module's source and its dependencies, for cache invalidation."""

import hashlib
import re
from functools import cache
from pathlib import Path

# A regex, because parsing each module with `ast` would dominate the start-up time of a short command.
_RELATIVE_IMPORT_PATTERN = re.compile(rb"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def compute_source_digest(path: str) -> str:
    """Hash a module and the transitive closure of its top-level relative imports.

    Parameters
    ----------
    path : str
        The module's source file.

    Returns
    -------
    str
        20 hexadecimal digits.
    """
    visited_paths, pending_paths = set(), [Path(path)]
    while pending_paths:
        if (module_path := pending_paths.pop()) not in visited_paths:
            visited_paths.add(module_path)
            pending_paths += _scan_module(module_path)[1]
    digests = sorted(_scan_module(module_path)[0] for module_path in visited_paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:20]


@cache
def _scan_module(module_path: Path) -> tuple[bytes, list[Path]]:
    """Return the hash of one source file, and the files of its top-level relative imports."""
    source, import_paths = module_path.read_bytes(), []
    for leading_dots, module_name, imported_names in _RELATIVE_IMPORT_PATTERN.findall(source):
        target_path = module_path.parents[len(leading_dots) - 1].joinpath(*module_name.decode().split("."))
        if target_path.is_dir():
            submodule_paths = (
                target_path / f"{name}.py" for name in re.findall(r"\w+", imported_names.decode())
            )
            import_paths += [target_path / "__init__.py", *submodule_paths]
        else:
            import_paths.append(target_path.with_suffix(".py"))
    return hashlib.sha256(source).digest(), [path for path in import_paths if path.is_file()]
