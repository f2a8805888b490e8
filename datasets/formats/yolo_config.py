"""YOLO configuration files: Ultralytics' `data.yaml`, and class lists."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from ...runtime.errors import SeldetError
from ...runtime.files import read_lines
from ..paths import is_generic_directory, make_absolute, parse_split_name, split_path
from .annotation import parse_class_name, read_bytes

CLASS_LIST_FILENAME = "classes.txt"
YAML_SUFFIXES = (".yaml", ".yml")
MAX_YAML_BYTES = 1_000_000


@dataclass(frozen=True)
class YoloConfig:
    """`class_names` by class id, and each split's existing image directories and split lists."""

    class_names: dict[int, str] = field(default_factory=dict)
    split_paths: dict[str, list[Path]] = field(default_factory=dict)
    has_keypoints: bool = False


def is_config_file(path: Path) -> bool:
    """Return whether a file of this name may define class names."""
    return (
        path.suffix.lower() in (*YAML_SUFFIXES, ".names", ".labels")
        or path.name.lower() == CLASS_LIST_FILENAME
    )


def read_directory_config(directory: Path) -> YoloConfig:
    """Merge the configuration files directly in `directory`."""
    return merge_config_files(sorted(filter(is_config_file, directory.glob("[!.]*"))))


def find_nearest_config(
    directory: Path,
    root: Path | None = None,
    read_directory: Callable[[Path], YoloConfig] = read_directory_config,
) -> YoloConfig:
    """Search a label directory and its ancestors for a configuration.

    Parameters
    ----------
    directory : Path
    root : Path, optional
        The dataset's directory. The search ascends to it, and beyond only from directories such as `labels`
        and `train`.
    read_directory : callable
        Returns the configuration in one directory.

    Returns
    -------
    YoloConfig
        The nearest class names, empty if there are none, with the other settings of the nearest YAML file.
    """
    class_names: dict[int, str] = {}
    for ancestor in (make_absolute(directory), *make_absolute(directory).parents):
        config = read_directory(ancestor)
        class_names = class_names or config.class_names
        is_subdirectory = is_generic_directory(ancestor.name) or root in ancestor.parents
        if config.split_paths or config.has_keypoints or not is_subdirectory:
            break
    return replace(config, class_names=class_names)


def merge_config_files(paths: Iterable[Path]) -> YoloConfig:
    """Read and merge configuration files. Precedence: `data.yaml`, other YAML files, then class lists."""
    configs = {path: config for path in paths if (config := read_config(path)).class_names}
    yaml_paths = [path for path in configs if path.suffix.lower() in YAML_SUFFIXES]
    candidates = [path for path in yaml_paths if path.stem == "data"] or yaml_paths or list(configs)
    if not candidates:
        return YoloConfig()
    primary_path, *other_paths = candidates
    class_names = configs[primary_path].class_names
    for path in other_paths:
        other_names = configs[path].class_names
        is_extension = CLASS_LIST_FILENAME in (primary_path.name, path.name) and all(
            class_names[class_id] == other_names[class_id]
            for class_id in class_names.keys() & other_names.keys()
        )
        if other_names != class_names and not is_extension:
            raise SeldetError(
                f"{primary_path}: {path} defines different class names; remove one, or pass the YAML file"
            )
    # Labelling tools add a new class only to the class list.
    listed_names = next(
        (config.class_names for path, config in configs.items() if path.name == CLASS_LIST_FILENAME), {}
    )
    return replace(configs[primary_path], class_names=listed_names | class_names)


def read_config(path: Path) -> YoloConfig:
    """Read a class list or a YAML file. An unrelated YAML file gives an empty configuration."""
    content = read_bytes(path)
    if path.suffix.lower() not in YAML_SUFFIXES:
        return YoloConfig(_parse_class_names(path, [line for _, line in read_lines(path)]))
    if not re.search(rb"\bnames\b", content.replace(b"\0", b"")):  # also matches UTF-16
        return YoloConfig()
    if len(content) > MAX_YAML_BYTES:
        raise SeldetError(f"{path}: larger than the limit of {MAX_YAML_BYTES:,} bytes for this file type")
    try:
        settings = yaml.load(content, yaml.BaseLoader)  # strings only: a class may be named `no` or `007`
    except (yaml.YAMLError, RecursionError) as error:
        raise SeldetError(f"{path}: invalid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict) or "names" not in settings:
        return YoloConfig()
    base_directory = (
        path.parent / str(settings["path"]) if isinstance(settings.get("path"), str) else path.parent
    )
    split_paths = {}
    for key, setting in settings.items():
        if key.isalpha() and (split := parse_split_name(key)):
            entries = setting if isinstance(setting, list) else [setting]
            references = [entry for entry in entries if isinstance(entry, str) and entry]
            resolved_paths = [
                _resolve_path(reference, base_directory, path.parent) for reference in references
            ]
            if existing_paths := list(filter(None, resolved_paths)):
                split_paths[split] = existing_paths
    return YoloConfig(_parse_class_names(path, settings["names"]), split_paths, "kpt_shape" in settings)


def _parse_class_names(path: Path, raw_names: Any) -> dict[int, str]:
    id_name_pairs = raw_names.items() if isinstance(raw_names, dict) else enumerate(raw_names)
    class_names = {}
    for class_id, class_name in id_name_pairs:
        if (
            isinstance(raw_names, str)
            or not isinstance(class_name, str)
            or not str(class_id).isdecimal()
            or len(str(class_id)) > 6
        ):
            raise SeldetError(f"{path}: names must be a list, or a mapping from class id to name")
        class_names[int(class_id)] = parse_class_name(class_name, f"{path}: class {class_id} needs a name")
    return class_names


def _resolve_path(reference: str, base_directory: Path, config_directory: Path) -> Path | None:
    """Resolve a path or a trailing part of it, since it may be from another machine or start with `../`."""
    parts = split_path(reference)  # drops the `../` that Roboflow writes
    local_paths = [config_directory.joinpath(*parts[start:]) for start in range(len(parts))]
    # The full path under `config_directory` is first, so that a copy is not read from the original.
    candidates = [*local_paths[:1], base_directory / reference.replace("\\", "/"), *local_paths[1:]]
    return next(map(make_absolute, filter(os.path.exists, candidates)), None)
