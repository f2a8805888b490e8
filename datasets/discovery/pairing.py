"""Matching label files, and the image entries of COCO files, to image files."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from urllib.parse import unquote

from ...imaging.io.images import read_image_shape
from ...runtime.errors import SeldetError
from ..formats.annotation import LabelSource
from ..paths import (
    DEFAULT_SPLIT,
    DISJOINT_SPLITS,
    count_common_prefix,
    get_name_key,
    infer_directory_split,
    parse_split_name,
    split_path,
    tokenize_name,
)
from .path_index import PathIndex

type LabelMatches = dict[LabelSource, Path]

_STALENESS_SAMPLE_SIZE = 20


def match_label_files(root: Path, image_paths: list[Path], sources: list[LabelSource]) -> LabelMatches:
    """Match per-image label files by stem, nearest directory first, then by an unambiguous `<filename>`.

    Parameters
    ----------
    root : Path
        The dataset's directory.
    image_paths : list of Path
    sources : list of LabelSource

    Returns
    -------
    dict of LabelSource to Path
        The image of each source that has one.
    """
    matches: LabelMatches = {}

    def list_unmatched_sources() -> list[LabelSource]:
        return [source for source in sources if source not in matches]

    def match_by_key(
        get_key: Callable[[Path], Hashable], is_allowed: Callable[[LabelSource, Path], bool]
    ) -> None:
        unmatched_sources, matched_images = list_unmatched_sources(), set(matches.values())
        images_by_key = _group_images(
            (path for path in image_paths if unmatched_sources and path not in matched_images), get_key
        )
        for source in unmatched_sources:
            candidates = images_by_key.get((get_key(source.path), get_name_key(source.path.name)), [])
            image_path = _select_unique_image(candidates, source)
            if image_path and is_allowed(source, image_path):
                matches[source] = image_path

    def tokenize_directories(path: Path) -> tuple[str, ...]:
        return tuple(
            token
            for directory_name in path.parts[len(root.parts) : -1]
            for token in tokenize_name(directory_name)
        )

    def is_compatible(source: LabelSource, image_path: Path) -> bool:
        """Reject directories that are both already matched to others, or are in disjoint splits."""
        are_both_matched = {source.path.parent, image_path.parent} <= matched_directories
        if are_both_matched and tokenize_directories(source.path) != tokenize_directories(image_path):
            return False
        if {
            infer_directory_split(root, source.path),
            infer_directory_split(root, image_path),
        } in DISJOINT_SPLITS:
            return False
        return source.path.parent not in ambiguous_directories or _has_matching_size(source, image_path)

    match_by_key(lambda path: path.parent, lambda source, image_path: True)
    match_by_key(tokenize_directories, lambda source, image_path: True)
    if len(matches) == len(sources):
        return matches
    matched_directories = {
        path.parent for source, image_path in matches.items() for path in (source.path, image_path)
    }
    ambiguous_directories = _find_ambiguous_directories(image_paths, sources)
    match_by_key(
        lambda path: (infer_directory_split(root, path), path.parent in matched_directories), is_compatible
    )
    match_by_key(lambda path: None, is_compatible)

    # Match a second label file to an image if its sibling files are matched to that image's directory.
    image_directories = {source.path.parent: image_path.parent for source, image_path in matches.items()}
    images_by_key = _group_images(image_paths, lambda path: path.parent)
    for source in list_unmatched_sources():
        candidates = images_by_key.get(
            (image_directories.get(source.path.parent), get_name_key(source.path.name)), []
        )
        if (image_path := _select_unique_image(candidates, source)) and is_compatible(source, image_path):
            matches[source] = image_path
    declared_matches = _match_by_declared_filename(root, image_paths, list_unmatched_sources(), matches)
    return matches | {
        source: path for source, path in declared_matches.items() if is_compatible(source, path)
    }


def match_coco_entries(root: Path, image_paths: list[Path], sources: list[LabelSource]) -> LabelMatches:
    """Match COCO image entries by `file_name`. Among entries that conflict, the best-scoring ones match.

    The parameters and result are those of `match_label_files`.
    """
    path_index = PathIndex(root, image_paths if sources else [])
    split_by_file = {path: infer_coco_split(root, path) for path in {source.path for source in sources}}
    sources_by_image = defaultdict(list)
    for source in sources:
        context = source.path, split_by_file[source.path]
        candidates = path_index.resolve_reference(source.image_name, *context)
        candidates = candidates or path_index.resolve_reference(unquote(source.image_name), *context)
        if len(candidates) == 1:
            sources_by_image[candidates[0]].append(source)

    def score_match(source: LabelSource, image_path: Path) -> tuple[bool, bool, int]:
        parent_names = split_path(source.image_name)[-2:-1]
        return (
            parent_names in ([], [image_path.parent.name]),
            {split_by_file[source.path], infer_directory_split(root, image_path)} not in DISJOINT_SPLITS,
            count_common_prefix(source.path.parts, image_path.parts),
        )

    matches: LabelMatches = {}
    for image_path, image_sources in sources_by_image.items():
        scores = {source: score_match(source, image_path) for source in image_sources}
        best_scores = {
            split_by_file[source.path]: scores[source]
            for source in sorted(image_sources, key=scores.__getitem__)
        }
        for source in image_sources:
            split = split_by_file[source.path]  # `all.json` does not conflict with `val.json`
            if all(
                scores[source] >= best_score
                for other_split, best_score in best_scores.items()
                if other_split == split or {split, other_split} in DISJOINT_SPLITS
            ):
                matches[source] = image_path
    return matches


def infer_coco_split(root: Path, path: Path) -> str | None:
    """Infer the split of a COCO file from its name, or else from its directory.

    >>> [infer_coco_split(Path("/"), Path(name)) for name in ("/instances_val2017.json", "/result.json")]
    ['val', None]
    """
    tokens = tokenize_name(path.stem)
    splits = [split for split in map(parse_split_name, tokens) if split]
    if splits[-2:] == ["train", "val"]:
        return "trainval"
    if splits:
        return splits[-1]
    return infer_directory_split(root, path) or (DEFAULT_SPLIT if DEFAULT_SPLIT in tokens else None)


def _group_images(
    image_paths: Iterable[Path], get_key: Callable[[Path], Hashable]
) -> dict[Hashable, list[Path]]:
    images_by_key: dict[Hashable, list[Path]] = defaultdict(list)
    for path in image_paths:
        images_by_key[get_key(path), get_name_key(path.name)].append(path)
    return images_by_key


def _select_unique_image(candidates: list[Path], source: LabelSource) -> Path | None:
    """Return the only candidate with the label file's name: `a.png.xml` selects `a.png`, not `a.jpg`."""
    if len(candidates) > 1 and all(path.parent == candidates[0].parent for path in candidates):
        stem = source.path.stem
        stem_matches = [path for path in candidates if path.stem == stem]
        candidates = stem_matches or [path for path in candidates if path.name == stem]
    return candidates[0] if len(candidates) == 1 else None


def _find_ambiguous_directories(image_paths: list[Path], sources: list[LabelSource]) -> set[Path]:
    """Find the label directories whose stems occur in several image directories, perhaps by coincidence."""
    images_by_key = _group_images(image_paths, lambda path: None)
    image_directories: dict[Path, set[Path]] = defaultdict(set)
    for source in sources:
        candidates = images_by_key.get((None, get_name_key(source.path.name)), [])
        image_directories[source.path.parent].update(path.parent for path in candidates[:2])
    return {directory for directory, parents in image_directories.items() if len(parents) > 1}


def _match_by_declared_filename(
    root: Path, image_paths: list[Path], sources: list[LabelSource], matches: LabelMatches
) -> LabelMatches:
    """Match by `<filename>` if it is unique, the size agrees, and those of sibling files are not stale."""
    matched_images = set(matches.values())
    if not sources or len(matched_images) == len(image_paths):
        return {}
    path_index = PathIndex(root, image_paths)

    def find_declared_image(source: LabelSource) -> Path | None:
        try:
            annotation = source.read()
        except SeldetError:  # reported when the dataset is loaded
            return None
        reference = f"{annotation.directory_name}/{annotation.filename}" if annotation.filename else ""
        candidates = path_index.resolve_reference(
            reference, source.path, infer_directory_split(root, source.path)
        )
        return candidates[0] if len(candidates) == 1 else None

    sources_by_image, sources_by_directory = defaultdict(list), defaultdict(list)
    for source in sources:
        image_path = find_declared_image(source)
        if (
            image_path
            and image_path not in matched_images
            and (
                get_name_key(source.path.name) == get_name_key(image_path.name)
                or _has_matching_size(source, image_path)
            )
        ):
            sources_by_image[image_path].append(source)
    for source in matches if sources_by_image else []:
        sources_by_directory[source.path.parent].append(source)
    stale_directories = {
        directory
        for directory, siblings in sources_by_directory.items()
        if any(
            find_declared_image(source) not in (None, matches[source])
            for source in siblings[:_STALENESS_SAMPLE_SIZE]
        )
    }
    return {
        image_sources[0]: image_path
        for image_path, image_sources in sources_by_image.items()
        if len(image_sources) == 1 and image_sources[0].path.parent not in stale_directories
    }


def _has_matching_size(source: LabelSource, image_path: Path) -> bool:
    """Return False if the annotation declares a size that differs from the image's in both orientations."""
    try:
        declared_shape = source.read().shape
        return not any(declared_shape) or sorted(declared_shape) == sorted(read_image_shape(image_path))
    except SeldetError:  # reported when the dataset is loaded
        return True
