"""Scanning a directory, COCO file or `data.yaml` for images, labels and splits."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ...runtime.errors import SeldetError
from ..formats import coco, voc, yolo
from ..formats.annotation import LabelSource, raise_annotation_error
from ..formats.pseudo_labels import is_model_labelled
from ..formats.yolo_config import (
    CLASS_LIST_FILENAME,
    YAML_SUFFIXES,
    YoloConfig,
    find_nearest_config,
    merge_config_files,
    read_config,
    read_directory_config,
)
from ..paths import DEFAULT_SPLIT, get_name_key, is_generic_directory, make_absolute, parse_split_name
from ..samples import Problem
from .files import FileListing, list_files
from .layout import ImageLabelPair, Layout
from .pairing import LabelMatches, infer_coco_split, match_coco_entries, match_label_files
from .split_lists import find_split_lists

DATASET_SUFFIXES = (".json", *YAML_SUFFIXES)

_NON_LABEL_DIRECTORIES = frozenset(["ImageSets", "runs"])  # Ultralytics saves its predictions in `runs`

type _SourceGroup = tuple[list[LabelSource], LabelMatches]  # the sources of one format, and their images


def scan_dataset(path: Path) -> Layout:
    """Find a dataset's files and match its labels to its images.

    Parameters
    ----------
    path : Path
        A directory, a COCO JSON file or a `data.yaml`.

    Returns
    -------
    Layout
    """
    if path.is_dir():
        return _scan_directory(make_absolute(path))
    suffix = path.suffix.lower()
    if not path.exists():
        raise SeldetError(f"{path}: no such {'file' if suffix in DATASET_SUFFIXES else 'directory'}")
    if suffix not in DATASET_SUFFIXES:
        raise SeldetError(f"{path}: a dataset must be a directory, a COCO JSON file or a data.yaml")
    return _scan_coco(make_absolute(path)) if suffix == ".json" else _scan_yaml(make_absolute(path))


def _scan_directory(root: Path) -> Layout:
    listing, problems = list_files([root]), []
    voc_sources = [LabelSource(path, partial(voc.read_annotation, path)) for path in listing.xml_paths]
    coco_sources = []
    for path in filter(coco.is_coco_candidate, listing.json_paths):
        try:
            coco_sources += coco.read_coco(path) or []
        except SeldetError as error:
            problems.append(Problem(str(error), affects_ground_truth=True))
    yolo_sources, configs = _find_yolo_sources(root, listing)
    source_groups = [
        *_match_by_provenance(root, listing.image_paths, voc_sources),
        (coco_sources, match_coco_entries(root, listing.image_paths, coco_sources)),
        *_match_by_provenance(root, listing.image_paths, yolo_sources),
    ]
    pairs = _build_pairs(listing.image_paths, source_groups, has_unreadable_labels=bool(problems))
    split_lists = _collect_split_lists(listing, yolo_sources)
    layout = Layout(
        root, pairs, split_lists, _collect_coco_splits(root, pairs), problems, listing.unsupported_images
    )
    for config in configs:
        layout = _add_yaml_splits(layout, config)
    return layout


def _scan_coco(path: Path) -> Layout:
    sources = coco.read_coco(path)
    if sources is None:
        raise SeldetError(f'{path}: not a COCO dataset, which has "images", "annotations" and "categories"')
    for root in path.parents:  # the image directory may be a sibling of `annotations/`
        matches = match_coco_entries(root, list_files([root]).image_paths, sources)
        if matches or not is_generic_directory(root.name):
            break
    pairs = _build_pairs(list(dict.fromkeys(matches.values())), [(sources, matches)])
    return Layout(root, pairs, declared_splits=_collect_coco_splits(root, pairs), is_single_file=True)


def _scan_yaml(path: Path) -> Layout:
    config = read_config(path)
    if not config.class_names:
        raise SeldetError(f"{path}: not a YOLO dataset file: it defines no class names")
    split_paths = [split_path for paths in config.split_paths.values() for split_path in paths]
    directories = [entry if entry.is_dir() else entry.parent for entry in split_paths] or [path.parent]
    directories += [directory for directory in map(_get_label_directory, directories) if directory.is_dir()]
    if any(map(Path.is_file, split_paths)):  # a split list may name images anywhere in the dataset
        directories.append(path.parent)
    root, listing = Path(os.path.commonpath([path.parent, *directories])), list_files(directories)
    sources, _ = _find_yolo_sources(root, listing, config)
    pairs = _build_pairs(listing.image_paths, _match_by_provenance(root, listing.image_paths, sources))
    split_lists = {} if split_paths else _collect_split_lists(listing, sources)
    return _add_yaml_splits(
        Layout(root, pairs, split_lists, unsupported_images=listing.unsupported_images), config
    )


def _get_label_directory(image_directory: Path) -> Path:
    """Apply the Ultralytics convention: the last `images` component becomes `labels`."""
    for directory in (image_directory, *image_directory.parents):
        if directory.name == "images":
            return directory.with_name("labels") / image_directory.relative_to(directory)
    return image_directory


def _find_yolo_sources(
    root: Path, listing: FileListing, explicit_config: YoloConfig | None = None
) -> tuple[list[LabelSource], list[YoloConfig]]:
    """Return the YOLO label sources, and those of their configurations that define splits."""
    image_keys = {get_name_key(path.name) for path in listing.image_paths} if listing.text_paths else set()
    paths_by_directory = defaultdict(list)
    for path in listing.text_paths:
        if _NON_LABEL_DIRECTORIES.isdisjoint(path.parts[len(root.parts) : -1]):
            has_image = get_name_key(path.name) in image_keys and not parse_split_name(path.stem)
            if has_image or yolo.is_label_file(path):
                paths_by_directory[path.parent].append(path)
    read_cached_config = cache(read_directory_config)
    read_fallback_config = cache(partial(merge_config_files, listing.config_paths))
    sources, configs = [], []
    for directory, paths in paths_by_directory.items():
        try:
            if explicit_config:
                local_names = merge_config_files(directory.glob(CLASS_LIST_FILENAME)).class_names
                config = replace(explicit_config, class_names=local_names | explicit_config.class_names)
            elif not (config := find_nearest_config(directory, root, read_cached_config)).class_names:
                config = read_fallback_config()
        except SeldetError as error:
            sources += [LabelSource(path, partial(raise_annotation_error, str(error))) for path in paths]
            continue
        read_labels = partial(
            yolo.read_labels, class_names=config.class_names, has_keypoints=config.has_keypoints
        )
        class_ids = {class_name: class_id for class_id, class_name in config.class_names.items()} or None
        sources += [LabelSource(path, partial(read_labels, path), class_ids=class_ids) for path in paths]
        configs += [config] if config.split_paths and config not in configs else []
    return sources, configs


def _match_by_provenance(
    root: Path, image_paths: list[Path], sources: list[LabelSource]
) -> list[_SourceGroup]:
    """Match manual labels and pseudo-labels separately, so that pseudo-labels never displace others."""
    source_groups: tuple[list[LabelSource], list[LabelSource]] = [], []
    for source in sources:
        model_labelled = is_model_labelled(source.path)
        source_groups[model_labelled].append(replace(source, model_labelled=model_labelled))
    return [(group, match_label_files(root, image_paths, group)) for group in source_groups]


def _build_pairs(
    image_paths: list[Path], source_groups: list[_SourceGroup], has_unreadable_labels: bool = False
) -> list[ImageLabelPair]:
    """Combine the matches of all formats.

    Labels without an image are kept, unless an earlier format has labels of that name. Pseudo-labels are used
    only for an image without manual labels.
    """
    sources_by_image: dict[Path, list[LabelSource]] = {path: [] for path in image_paths}
    orphans: dict[Path, list[LabelSource]] = defaultdict(list)
    labelled_keys: set[str] = set()
    pseudo_labels: dict[Path, LabelSource] = {}
    for sources, matches in source_groups:
        if any(source.model_labelled for source in sources):
            pseudo_labels = {path: source for source, path in matches.items()} | pseudo_labels
            continue
        for source in sources:
            if source in matches:
                sources_by_image[matches[source]].append(source)
            elif (
                get_name_key((orphan_path := ImageLabelPair(None, (source,)).path).name) not in labelled_keys
            ):
                orphans[orphan_path].append(source)
        labelled_keys |= {get_name_key(path.name) for path in (*matches.values(), *orphans)}
    orphan_keys = {get_name_key(path.name) for path in orphans}
    pairs = [ImageLabelPair(None, tuple(sources)) for sources in orphans.values()]
    for image_path, sources in sources_by_image.items():
        may_have_labels = not sources and (
            has_unreadable_labels or get_name_key(image_path.name) in orphan_keys
        )
        if not sources and image_path in pseudo_labels:
            sources.append(pseudo_labels[image_path])
        pairs.append(ImageLabelPair(image_path, tuple(sources), may_have_labels))
    return sorted(pairs, key=lambda pair: pair.path.parts)


def _collect_split_lists(listing: FileListing, yolo_sources: list[LabelSource]) -> dict[str, list[Path]]:
    label_paths = {source.path for source in yolo_sources}
    return find_split_lists([path for path in listing.text_paths if path not in label_paths])


def _collect_coco_splits(root: Path, pairs: list[ImageLabelPair]) -> dict[str, list[ImageLabelPair]]:
    pairs_by_file = defaultdict(list)
    for pair in pairs:
        for path in {source.path for source in pair.sources if source.image_name}:
            pairs_by_file[path].append(pair)
    pairs_by_split: dict[str, list[ImageLabelPair]] = defaultdict(list)
    for path in sorted(pairs_by_file):
        if split_name := infer_coco_split(root, path):
            pairs_by_split[split_name] += pairs_by_file[path]
    return dict(pairs_by_split)


def _add_yaml_splits(layout: Layout, config: YoloConfig) -> Layout:
    """Add the splits of `config`. One that repeats `train` as `val`, which Ultralytics requires, has none."""
    paths_by_split = {
        split_name: paths
        for split_name, paths in config.split_paths.items()
        if all(path.is_relative_to(layout.root) for path in paths)
    }
    distinct_splits = {
        split_name: paths
        for split_name, paths in paths_by_split.items()
        if paths != paths_by_split.get("train")
    }
    if distinct_splits and "train" in paths_by_split:
        paths_by_split = {"train": paths_by_split["train"], **distinct_splits}
    elif len(paths_by_split) > 1 and not distinct_splits:
        paths_by_split = {DEFAULT_SPLIT: paths_by_split["train"]}
    split_lists, declared_splits = dict(layout.split_lists), dict(layout.declared_splits)
    for split_name, paths in paths_by_split.items():
        directories = {*paths, *map(_get_label_directory, paths)}
        if list_paths := [path for path in paths if path.is_file()]:
            split_lists = {
                other_name: remaining_paths
                for other_name, other_paths in split_lists.items()
                if (remaining_paths := [path for path in other_paths if path not in list_paths])
            }
            split_lists[split_name] = split_lists.get(split_name, []) + list_paths
        if split_pairs := [pair for pair in layout.pairs if not directories.isdisjoint(pair.path.parents)]:
            declared_splits[split_name] = declared_splits.get(split_name, []) + split_pairs
            if not list_paths:
                split_lists.pop(split_name, None)
    return replace(layout, split_lists=split_lists, declared_splits=declared_splits)
