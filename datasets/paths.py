"""Parsing file and directory names: split names, image ids and paths from other systems."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from ..imaging.io.images import IMAGE_SUFFIXES
from ..runtime.files import normalize_text

DEFAULT_SPLIT = "default"  # CVAT's name for the single list of an unsplit dataset
# Pairs of splits that must share no image. `trainval` contains `train` and `val` by design.
DISJOINT_SPLITS = ({"train", "val"}, {"train", "test"}, {"val", "test"}, {"trainval", "test"})

# Tokens that name a directory's file type, not its subset: `train_images` pairs with `train_labels`.
_FILE_TYPE_PATTERN = re.compile(
    r"(jpe?g|png)?(image|img|photo|pic|picture|frame)s?|jpe?g|png|ann(o\w*|s)?|labels?|xmls?|txts?|set|data|obj"
)
_KNOWN_SUFFIXES = {".xml", ".txt", *IMAGE_SUFFIXES}
_SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}


def parse_split_name(name: str) -> str | None:
    """Return the split (train, val, trainval or test) that a directory or list name denotes, if any.

    >>> parse_split_name("Valid"), parse_split_name("train_images"), parse_split_name("test_tubes")
    ('val', 'train', None)
    """
    return _SPLIT_ALIASES.get("".join(token for token in tokenize_name(name) if not token.isdigit()))


def infer_directory_split(root: Path, path: Path) -> str | None:
    """Return the split of the innermost split directory between `root` and the file `path`."""
    return next(filter(None, map(parse_split_name, reversed(path.parts[len(root.parts) : -1]))), None)


def strip_known_suffixes(name: str) -> str:
    """Return the stem common to an image, its annotation file and its line in a split list.

    >>> [strip_known_suffixes(name) for name in ("a.b.JPG", "a.b.jpg.xml", "a.b")]
    ['a.b', 'a.b', 'a.b']
    """
    stem, separator, suffix = name.rpartition(".")
    if stem and separator + suffix.lower() in _KNOWN_SUFFIXES:
        return strip_known_suffixes(stem)
    return normalize_text(name)


def get_name_key(name: str) -> str:
    """Return the case-insensitive form of `strip_known_suffixes(name)`."""
    return strip_known_suffixes(name).casefold()


def assign_image_ids(paths: Sequence[Path]) -> list[str]:
    """Assign each file its stem, prefixed with enough parent directories to be unique.

    Parameters
    ----------
    paths : sequence of Path
        Distinct absolute paths.

    Returns
    -------
    list of str
        One id per path. Files that differ only in their suffix keep it.

    Examples
    --------
    >>> assign_image_ids([Path("/d/x/a.jpg"), Path("/d/y/a.jpg"), Path("/d/y/b.jpg"), Path("/d/y/b.png")])
    ['x/a', 'y/a', 'b.jpg', 'b.png']
    """
    stem_keys = [(path.parent, strip_known_suffixes(path.name)) for path in paths]
    stem_counts = Counter(stem_keys)
    id_parts = [
        (*path.parts[1:-1], normalize_text(path.stem) if stem_counts[key] == 1 else path.name)
        for path, key in zip(paths, stem_keys, strict=True)
    ]
    image_ids = [parts[-1] for parts in id_parts]
    for depth in range(2, max(map(len, id_parts), default=0) + 1):
        id_counts = Counter(image_ids)
        image_ids = [
            image_id if id_counts[image_id] == 1 else "/".join(parts[-depth:])
            for image_id, parts in zip(image_ids, id_parts, strict=True)
        ]
    return image_ids


def split_path(text: str) -> list[str]:
    """Split a POSIX or Windows path into its directory names and file name.

    >>> split_path("../images\\\\a b.jpg")
    ['images', 'a b.jpg']
    """
    parts = normalize_text(text).strip('"').replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


def make_absolute(path: Path) -> Path:
    """Return the absolute `path`. Unlike `Path.resolve`, this keeps the names of symlinked directories."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the leading parts that two paths have in common."""
    part_pairs = enumerate(zip(first, second, strict=False))
    return next(
        (index for index, (first_part, second_part) in part_pairs if first_part != second_part),
        min(len(first), len(second)),
    )


def is_generic_directory(name: str) -> bool:
    """Return whether `name`, such as `labels` or `train`, denotes a subdirectory of a dataset."""
    return name.lower() != "data" and (not tokenize_name(name) or parse_split_name(name) is not None)


@lru_cache(maxsize=4096)
def tokenize_name(name: str) -> tuple[str, ...]:
    """Split a directory name into lower-case tokens, dropping those that name a file type."""
    tokens = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return tuple(token for token in tokens if not _FILE_TYPE_PATTERN.fullmatch(token))
