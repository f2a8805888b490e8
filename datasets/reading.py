"""Building samples from images and their label sources, in any annotation format."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..imaging.io.images import read_image_shape
from ..runtime.errors import SeldetError
from .discovery.layout import ImageLabelPair
from .discovery.splits import Selection
from .formats.annotation import Annotation, LabelSource
from .pages import count_pages
from .paths import assign_image_ids
from .samples import Dataset, ImageFile, Problem, Sample

_EMPTY_ANNOTATION = Annotation(np.empty((0, 4)), np.empty(0, str), np.empty(0, bool))
_PIXEL_DECIMALS = 2  # slightly coarser than YOLO's six decimals, so integer coordinates round-trip


def read_selection(selection: Selection, unlabelled_as_background: bool = False) -> Dataset:
    """Read the annotations of a selection's images.

    Parameters
    ----------
    selection : Selection
    unlabelled_as_background : bool
        Whether an image without an annotation file is a sample with no objects. Otherwise it is excluded.

    Returns
    -------
    Dataset
        Its `problems` name every excluded file.
    """
    problems, pairs = list(selection.problems), selection.pairs
    image_ids = dict(zip(pairs, assign_image_ids([pair.path for pair in pairs]), strict=True))
    sample_by_pair: dict[ImageLabelPair, Sample] = {}
    for pair in filter(lambda pair: pair.sources, pairs):
        if (page_count := count_pages(pair.image_path)) > 1:
            message = (
                f"{pair.image_path}: has {page_count} pages or frames, and {pair.sources[0]} does not "
                "specify which it labels; excluded (save each page as a file with its own labels)"
            )
            problems.append(Problem(message, affects_ground_truth=True, kind="labelled stack"))
            continue
        try:
            sample_by_pair[pair] = _read_sample(image_ids[pair], pair, problems)
        except SeldetError as error:
            problems.append(
                Problem(f"{error}; excluded", affects_ground_truth=True, kind="unreadable labels")
            )
    model_labelled = [sample for sample in sample_by_pair.values() if sample.model_labelled]
    # seldet writes no YOLO file for an image without detections, so there a missing file is no ground truth.
    prelabelled_directories = {
        sample.path.parent
        for sample in model_labelled
        if sample.path and _get_suffix(sample.annotation_path) == ".txt"
    }
    for pair in filter(lambda pair: not pair.sources, pairs):
        if not unlabelled_as_background:
            reason = "excluded (--unlabelled-as-background treats it as an image with no objects)"
        elif pair.may_have_labels or pair.path.parent in prelabelled_directories:
            reason = "excluded, not treated as background, since nearby labels are unread or model-labelled"
        else:
            sample_by_pair[pair] = _read_sample(image_ids[pair], pair, problems)
            continue
        problems.append(Problem(f"{pair.image_path}: no annotation file; {reason}", kind=reason))
    if model_labelled:
        problems.insert(0, _describe_model_labelled(model_labelled))
    samples = tuple(
        sample_by_pair[pair]
        for pair in pairs
        if pair in sample_by_pair and not sample_by_pair[pair].model_labelled
    )
    return Dataset(samples, selection.name, tuple(problems), model_labelled=tuple(model_labelled))


def build_image_file(image_id: str, pair: ImageLabelPair) -> ImageFile:
    """Return the image of `pair`, with the orientation and ids that its sample would have."""
    apply_orientation = True
    if pair.sources:
        with suppress(SeldetError):
            apply_orientation = _read_sample(image_id, pair, []).apply_orientation
    id_source = _find_id_source(pair)
    return ImageFile(
        image_id,
        pair.image_path,
        apply_orientation=apply_orientation,
        coco_id=id_source.coco_id,
        class_ids=id_source.class_ids,
    )


def _read_sample(image_id: str, pair: ImageLabelPair, problems: list[Problem]) -> Sample:
    source, annotation = _read_sources(pair.sources, problems) if pair.sources else (None, _EMPTY_ANNOTATION)
    shape, apply_orientation, boxes = annotation.shape, True, annotation.boxes
    try:
        if pair.image_path is None:
            raise SeldetError(f"{source}: no image file of this name")
        shape = read_image_shape(pair.image_path)
        is_transposed = annotation.shape == shape[::-1] != shape
        if is_transposed and annotation.shape == read_image_shape(pair.image_path, upright=False):
            shape, apply_orientation = annotation.shape, False
    except SeldetError:
        if annotation.is_normalized:
            raise
        # Boxes in pixels are still ground truth; decoding the image reports the error.
    if annotation.is_normalized:
        boxes = np.round(boxes * [*shape[::-1], *shape[::-1]], _PIXEL_DECIMALS)
    if annotation.shape not in (shape, (0, 0)):
        declared_size, actual_size = (f"{width}×{height}" for height, width in (annotation.shape, shape))
        message = (
            f"{source}: its size is {declared_size} but the image's is {actual_size}; boxes are not rescaled"
        )
        problems.append(Problem(message, kind="size mismatch"))
    id_source = _find_id_source(pair)
    return Sample(
        image_id,
        pair.image_path,
        boxes,
        annotation.labels,
        annotation.difficult,
        shape,
        source.path if source else None,
        apply_orientation=apply_orientation,
        coco_id=id_source.coco_id,
        class_ids=id_source.class_ids,
        model_labelled=annotation.model_labelled,
        crowd=annotation.crowd,
        areas=annotation.areas,
    )


def _read_sources(
    sources: tuple[LabelSource, ...], problems: list[Problem]
) -> tuple[LabelSource, Annotation]:
    """Read the first source, and merge in sources of the same format that label only other classes."""
    primary_source, annotation = sources[0], sources[0].read()
    for source in sources[1:]:
        is_same_format = _get_suffix(source.path) == _get_suffix(primary_source.path)
        try:
            other_annotation = source.read()
        except SeldetError:
            if is_same_format:
                raise
            continue  # such as a caption in `a.txt`
        if is_same_format and set(annotation.labels).isdisjoint(other_annotation.labels):
            annotation = _concatenate_annotations(annotation, other_annotation)
        elif not (
            _get_object_set(other_annotation) <= _get_object_set(annotation)
            if is_same_format
            else len(other_annotation.boxes) == len(annotation.boxes)
        ):
            message = f"{source}: objects differ from those in {primary_source}, which is used"
            problems.append(Problem(message, kind="conflicting labels"))
    return primary_source, annotation


def _concatenate_annotations(annotation: Annotation, other_annotation: Annotation) -> Annotation:
    columns: dict[str, Any] = {
        field_name: np.concatenate([getattr(annotation, field_name), getattr(other_annotation, field_name)])
        for field_name in ("boxes", "labels", "difficult", "crowd", "areas")
        if getattr(annotation, field_name) is not None
    }
    return replace(annotation, **columns)


def _get_object_set(annotation: Annotation) -> set[tuple[object, ...]]:
    return set(zip(annotation.labels.tolist(), *annotation.boxes.T.tolist(), strict=True))


def _find_id_source(pair: ImageLabelPair) -> LabelSource | ImageFile:
    """Return the source that has COCO or YOLO ids, or a placeholder with none."""
    return next((source for source in pair.sources if source.class_ids), ImageFile("", None))


def _get_suffix(path: Path | None) -> str:
    return path.suffix.lower() if path else ""


def _describe_model_labelled(samples: list[Sample]) -> Problem:
    instruction = (
        "verify it in labelImg, or delete its last line"
        if _get_suffix(samples[0].annotation_path) == ".xml"
        else "save it again in a labelling tool"
    )
    return Problem(
        f"{samples[0].annotation_path}: model-labelled and unchanged ({len(samples):,} in total), so "
        f"excluded from training and evaluation; to accept a file, correct it or {instruction}",
        kind="model-labelled",
    )
