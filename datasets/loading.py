"""Loading datasets and listing images from user-supplied paths."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..imaging.io.signature import is_drawing
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike
from .discovery.layout import ImageLabelPair
from .discovery.scanning import DATASET_SUFFIXES, scan_dataset
from .discovery.splits import TRAINING_SPLITS, Selection, SplitResolver, merge_selections
from .pages import expand_pages
from .paths import assign_image_ids, make_absolute
from .reading import build_image_file, read_selection
from .samples import Dataset, ImageFile, Problem, condense

type DatasetPaths = PathLike | Sequence[PathLike]


def load_dataset(
    roots: DatasetPaths,
    split: PathLike | None = None,
    prefer: Sequence[str] = TRAINING_SPLITS,
    *,
    unlabelled_as_background: bool = False,
) -> Dataset:
    """Read the annotations of one or more VOC, COCO or YOLO datasets, without decoding any image.

    Parameters
    ----------
    roots : path or sequence of paths
        Each is a directory, a COCO file or a `data.yaml`.
    split : str or path, optional
        A split name, or a text file that lists images.
    prefer : sequence of str
        Without `split`, the first of these splits that has labels is loaded. All images are loaded if this is
        empty or the dataset is unsplit.
    unlabelled_as_background : bool
        Whether an image without an annotation file is a sample with no objects. Otherwise it is excluded.

    Returns
    -------
    Dataset
        Boxes are not validated or clipped; `check_dataset` does that for training.

    Raises
    ------
    SeldetError
        If there is no usable sample.
    """
    roots = convert_to_paths(roots)
    selection = merge_selections(
        [SplitResolver(scan_dataset(root)).resolve_split(split, prefer) for root in roots]
    )
    if not selection.pairs and selection.problems:
        raise SeldetError(str(condense(selection.problems)[0]))
    dataset = read_selection(selection, unlabelled_as_background)
    if not dataset.samples:
        location = ", ".join(map(str, roots)) + (f", split {dataset.split}" if dataset.split else "")
        detail = f" ({dataset.problems[0]})" if dataset.problems else ""
        reason = "no usable VOC, COCO or YOLO labels" if selection.pairs else "no images and no annotations"
        raise SeldetError(f"{location}: {reason}{detail}")
    return dataset


def find_images(inputs: DatasetPaths, split: PathLike | None = None) -> tuple[list[ImageFile], list[Problem]]:
    """List the images in files, directories or datasets.

    Parameters
    ----------
    inputs : path or sequence of paths
        Each is an image, a directory or a dataset.
    split : str or path, optional
        As for `load_dataset`. By default, all images.

    Returns
    -------
    images : list of ImageFile
        One per image, or per page of a multi-page file. Ids and EXIF orientation are those of `load_dataset`,
        so detections align with the dataset's boxes.
    problems : list of Problem
        The inputs that are missing or were skipped.
    """
    selections = []
    for path in convert_to_paths(inputs):
        if not path.exists():
            selection = Selection(None, [], [Problem(f"{path}: no such file or directory")])
        elif is_drawing(path):
            selection = Selection(None, [], [Problem(f"{path}: drawn by seldet; skipped", kind="drawing")])
        elif path.is_dir() or path.suffix.lower() in DATASET_SUFFIXES:
            selection = SplitResolver(scan_dataset(path)).resolve_split(split, preferred_splits=())
            orphan_pairs = [pair for pair in selection.pairs if pair.image_path is None]
            if len(orphan_pairs) == len(selection.pairs):
                problem = Problem(f"{path}: no images" + (f" in split {split}" if split else ""))
                selection = Selection(None, [], selection.problems or [problem])
            elif split is not None or path.is_file():
                selection.problems += [
                    Problem(f"{pair.sources[0]}: no image file", kind="no image") for pair in orphan_pairs
                ]
        else:
            selection = Selection(None, [ImageLabelPair(make_absolute(path))])
        selections.append(selection)
    merged_selection = merge_selections(selections)
    image_ids = assign_image_ids([pair.path for pair in merged_selection.pairs])
    images = [
        build_image_file(image_id, pair)
        for image_id, pair in zip(image_ids, merged_selection.pairs, strict=True)
        if pair.image_path
    ]
    if not images:
        raise SeldetError(
            str(condense(merged_selection.problems)[0])
            if merged_selection.problems
            else "no images were given"
        )
    return [page for image in images for page in expand_pages(image)], merged_selection.problems


def convert_to_paths(roots: DatasetPaths) -> list[Path]:
    """Convert one path or an iterable of paths to a list of `Path`."""
    candidates = list(roots) if isinstance(roots, Iterable) and not isinstance(roots, str) else [roots]
    paths = [Path(candidate) for candidate in candidates if isinstance(candidate, str | os.PathLike)]
    if len(paths) < len(candidates):
        raise SeldetError("expected paths of files or directories, not images or datasets that are in memory")
    return paths
