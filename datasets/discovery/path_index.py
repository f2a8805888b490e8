"""Resolving the file references in annotation files and split lists."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from ...runtime.files import normalize_text
from ..paths import count_common_prefix, get_name_key, infer_directory_split, split_path


class PathIndex:
    """An index of `paths` under `root`, queried by file name or by a path from another machine."""

    def __init__(self, root: Path, paths: Iterable[Path]) -> None:
        self._root = root
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            self._paths_by_name[get_name_key(path.name)].append(path)
        # Thousands of directories may each have a frame 1, so colliding names are also indexed by directory.
        self._paths_by_suffix: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._paths_by_prefix: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for name_key, candidates in self._paths_by_name.items():
            for path in candidates if len(candidates) > 1 else []:
                directories = tuple(map(normalize_text, path.parts[:-1]))
                for depth in range(1, len(directories) + 1):
                    self._paths_by_suffix[name_key, *directories[-depth:]].append(path)
                    self._paths_by_prefix[name_key, *directories[:depth]].append(path)
                    self._paths_by_prefix[f"/{path.name}", *directories[:depth]].append(path)

    def resolve_reference(self, reference: str, source_path: Path, split: str | None) -> list[Path]:
        """Return the best matches for `reference`, which occurs in the file `source_path` of `split`."""
        *directories, filename = split_path(reference) or [""]
        key = get_name_key(filename)
        candidates = self._paths_by_name.get(key, [])
        if len(candidates) < 2:
            return candidates
        source_parts = tuple(map(normalize_text, source_path.parts[:-1]))
        suffix_keys = [(key, *source_parts, *directories)]
        suffix_keys += [(key, *directories[start:]) for start in range(len(directories))]
        candidate_subsets = [self._paths_by_suffix.get(suffix_key) for suffix_key in suffix_keys]
        for name_key in (f"/{filename}", key):  # the exact name first
            candidate_subsets += [
                self._paths_by_prefix.get((name_key, *source_parts[:depth]))
                for depth in range(len(source_parts), 0, -1)
            ]
        candidates = next(filter(None, candidate_subsets), candidates)
        tie_breakers: list[Callable[[Path], int]] = [
            lambda path: filename in (path.name, path.stem),
            lambda path: count_common_prefix(path.parts, source_path.parts),
            lambda path: infer_directory_split(self._root, path) == split,
        ]
        for compute_score in tie_breakers:
            best_score = max(map(compute_score, candidates))
            candidates = [path for path in candidates if compute_score(path) == best_score]
        return candidates
