"""Split lists: text files that name a split's images, one per line."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from ...runtime.errors import SeldetError
from ...runtime.files import read_lines
from ..paths import DEFAULT_SPLIT, get_name_key, parse_split_name
from ..samples import Problem
from .layout import ImageLabelPair, Layout
from .path_index import PathIndex

STANDARD_SPLITS = {"train", "val", "trainval", "test", DEFAULT_SPLIT}

_CLASS_FLAG_PATTERN = re.compile(r"\s(-1|0|1)$")  # per-class lists flag whether the image contains the class
_SAMPLE_LINE_COUNT = 200
_MAX_COLUMNS = 8


def normalize_split_name(name: str) -> str:
    """Return the canonical spelling of a split name. `train2` stays distinct: it may be another fold."""
    return (parse_split_name(name) if name.isalpha() else None) or name


def find_split_lists(text_paths: list[Path]) -> dict[str, list[Path]]:
    """Group list files by split. Per-class lists are used only where a directory has no main list."""
    main_lists: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    per_class_lists: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in text_paths:
        directory_names = [name.lower() for name in path.parts[-3:-1]]
        is_devkit_list = directory_names[-1:] == ["imagesets"] or directory_names == ["imagesets", "main"]
        if "imagesets" in directory_names and not is_devkit_list:  # the devkit's other tasks
            continue
        name, class_split = (
            normalize_split_name(path.stem),
            normalize_split_name(path.stem.rpartition("_")[2]),
        )
        if name in STANDARD_SPLITS:
            main_lists[path.parent, name].append(path)
        elif is_devkit_list and "_" in name and class_split in STANDARD_SPLITS:
            per_class_lists[path.parent, class_split].append(path)
        elif is_devkit_list:
            main_lists[path.parent, name].append(path)
    split_lists: dict[str, list[Path]] = defaultdict(list)
    for (_, name), paths in (per_class_lists | main_lists).items():
        split_lists[name] += paths
    return dict(split_lists)


class SplitListReader:
    """Resolves the lines of split lists to the images of one `layout`."""

    def __init__(self, layout: Layout) -> None:
        # A VOC dataset often contains a converted copy of itself, to which its lists do not refer.
        label_suffixes = {
            pair: pair.sources[0].path.suffix.lower()
            for pair in layout.pairs
            if pair.sources and not pair.sources[0].model_labelled
        }
        voc_keys = {
            get_name_key(pair.path.name)
            for pair, suffix in label_suffixes.items()
            if suffix == ".xml" and pair.image_path
        }
        self._pair_by_path = {
            pair.path: pair
            for pair in layout.pairs
            if label_suffixes.get(pair, ".xml") == ".xml" or get_name_key(pair.path.name) not in voc_keys
        }
        self._index = PathIndex(layout.root, self._pair_by_path)

    def read_lists(self, paths: list[Path], split: str) -> tuple[list[ImageLabelPair], list[Problem]]:
        """Return the listed images in order, and a problem for each unknown or ambiguous name."""
        pairs: dict[ImageLabelPair, None] = {}
        problems: dict[str, Problem] = {}
        for path in paths:
            lines = list(read_lines(path))
            find_pairs = partial(self._find_pairs, path, parse_split_name(split))
            parse_name = _choose_line_parser([line for _, line in lines[:_SAMPLE_LINE_COUNT]], find_pairs)
            for line_number, line in lines:
                if len(candidates := find_pairs(parse_name(line))) == 1:
                    pairs[candidates[0]] = None
                elif candidates or not line.startswith("#"):
                    reason = (
                        f"matches {len(candidates)} files; add its directory"
                        if candidates
                        else "is not in the dataset"
                    )
                    message = f"{path}, line {line_number}: {line[:200]!r} {reason}"
                    problems.setdefault(
                        parse_name(line), Problem(message, affects_ground_truth=True, kind="unknown line")
                    )
        if not pairs and not problems:
            return [], [Problem(f"{path}: lists no images") for path in paths[:1]]
        return list(pairs), list(problems.values())

    def is_class_list(self, path: Path) -> bool:
        """Return whether a list flags one class in every image, like VoTT's `cat.txt`, and is no split."""
        try:
            lines = [line for _, line in islice(read_lines(path), _SAMPLE_LINE_COUNT)]
        except SeldetError:  # reported when the split is read
            return False
        if not lines or not all(
            _CLASS_FLAG_PATTERN.search(line) and not self._find_pairs(path, None, line) for line in lines
        ):
            return False
        listed_pairs = set(self.read_lists([path], path.stem)[0])
        return all(
            pair in listed_pairs for pair in self._pair_by_path.values() if pair.image_path and pair.sources
        )

    def _find_pairs(self, list_path: Path, split: str | None, image_name: str) -> list[ImageLabelPair]:
        candidates = [
            self._pair_by_path[path] for path in self._index.resolve_reference(image_name, list_path, split)
        ]
        if len(candidates) > 1:  # a split list does not refer to an unannotated copy
            candidates = [pair for pair in candidates if pair.image_path and pair.sources] or candidates
        return candidates


def _choose_line_parser(
    lines: list[str], find_pairs: Callable[[str], list[ImageLabelPair]]
) -> Callable[[str], str]:
    """Choose the parser that resolves the most `lines`: "photo 1" may be one name, or a name and a column."""
    if all(map(find_pairs, lines)):
        return str
    parsers: list[Callable[[str], str]] = [
        partial(_strip_columns, column_count) for column_count in range(_MAX_COLUMNS)
    ]
    parsers.append(lambda line: re.split(r"[\s,;]", line, maxsplit=1)[0])
    return max(parsers, key=lambda parse_name: sum(bool(find_pairs(parse_name(line))) for line in lines))


def _strip_columns(column_count: int, line: str) -> str:
    return line.rsplit(maxsplit=column_count)[0]
