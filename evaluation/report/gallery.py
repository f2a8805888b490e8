"""Selection and rendering of the report's thumbnails."""

import base64
from dataclasses import dataclass

import numpy as np

from ...datasets import Sample
from ...imaging.boxes import clip_boxes, compute_box_areas, rescale_boxes
from ...imaging.drawing import draw_boxes, encode_jpeg
from ...imaging.io.images import limit_shape, resize_image
from ...runtime.arrays import BoolArray, Float64Array
from ...runtime.errors import SeldetError
from ..matching import Outcome
from ..results import ClassResult, Evaluation
from .image_matches import group_matches_by_image

FALSE_POSITIVE_TYPES = {
    Outcome.LOCALISATION_ERROR: "localisation error",
    Outcome.CLASSIFICATION_ERROR: "classification error",
    Outcome.BACKGROUND: "background",
    Outcome.DUPLICATE: "duplicate",
}
BOX_COLOURS = {
    "true positive": (60, 230, 110),
    "false positive": (255, 70, 70),
    "false negative": (70, 190, 255),
    "ground truth": (255, 225, 60),
}

_FULL_IMAGE_COUNT = 6
_MAX_LABELS_PER_IMAGE = 10  # more would occlude the image
_MAX_TOTAL_CROPS = 240
_GALLERIES_PER_CLASS = 3
_MIN_GALLERY_SIZE, _MAX_GALLERY_SIZE = 2, 6
_CROP_SIDE, _FULL_IMAGE_SIDE = 180, 560  # pixels


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Boxes to draw on a sample's image.

    `box_types` are keys of `BOX_COLOURS`. With `is_crop`, only the region around the first box is shown.
    """

    sample: Sample
    boxes: Float64Array
    box_types: list[str]
    caption: str
    is_crop: bool = True
    labels: list[str] | None = None


def select_full_images(evaluation: Evaluation) -> list[Thumbnail]:
    """Select images at evenly spaced ranks, from the highest error count to the lowest."""
    matches_by_image = group_matches_by_image(evaluation)
    ranked_indices = sorted(matches_by_image, key=lambda index: (-matches_by_image[index].error_count, index))
    thumbnails = []
    for rank in np.unique(np.linspace(0, len(ranked_indices) - 1, _FULL_IMAGE_COUNT).round().astype(int)):
        sample = evaluation.samples[ranked_indices[rank]]
        predictions, false_negative_indices = matches_by_image[ranked_indices[rank]]
        box_types = [
            "true positive" if prediction.is_true_positive else "false positive" for prediction in predictions
        ]
        box_types += ["false negative"] * len(false_negative_indices)
        caption = (
            f"{box_types.count('true positive')} TP, {box_types.count('false positive')} FP, "
            f"{len(false_negative_indices)} FN"
        )
        boxes = np.vstack(
            [*(prediction.box for prediction in predictions), sample.boxes[false_negative_indices]]
        )
        labels = [prediction.label for prediction in predictions] + sample.labels[
            false_negative_indices
        ].tolist()
        visible_labels = labels if len(labels) <= _MAX_LABELS_PER_IMAGE else None
        thumbnails.append(Thumbnail(sample, boxes, box_types, caption, is_crop=False, labels=visible_labels))
    return thumbnails


def select_galleries(evaluation: Evaluation) -> dict[str, dict[str, list[Thumbnail]]]:
    """Map each class name to its galleries, keyed by heading.

    To stay within `_MAX_TOTAL_CROPS`, galleries first shrink, then are limited to the lowest-AP classes.
    """
    max_crops_per_type = _MAX_TOTAL_CROPS // _GALLERIES_PER_CLASS
    gallery_size = int(
        np.clip(max_crops_per_type // len(evaluation.classes), _MIN_GALLERY_SIZE, _MAX_GALLERY_SIZE)
    )
    class_names = sorted(evaluation.classes, key=evaluation.ap.__getitem__)[
        : max_crops_per_type // gallery_size
    ]
    return {
        class_name: _select_class_galleries(evaluation, evaluation.classes[class_name], gallery_size)
        for class_name in class_names
    }


def render_thumbnail(thumbnail: Thumbnail) -> str:
    """Draw `thumbnail` and return it as a base64-encoded JPEG."""
    image, boxes = thumbnail.sample.read(), thumbnail.boxes
    output_side, origin = _FULL_IMAGE_SIDE, np.zeros(2)
    if thumbnail.is_crop:
        centre = (boxes[0, :2] + boxes[0, 2:]) / 2
        radius = max(32, 0.8 * np.abs(boxes[0, 2:] - boxes[0, :2]).max())
        x0, y0, x1, y1 = clip_boxes([[*(centre - radius), *(centre + radius)]], image.shape)[0].astype(int)
        image, output_side, origin = image[y0:y1, x0:x1], _CROP_SIDE, np.array([x0, y0])
        if image.size == 0:
            raise SeldetError(f"box {boxes[0].tolist()} is outside image {thumbnail.sample.id}")
    # Draw at twice the size and downscale, because `draw_boxes` upscales small images.
    canvas_side = 2 * output_side
    scale = canvas_side / max(image.shape[:2])
    canvas_shape = (max(1, round(image.shape[0] * scale)), max(1, round(image.shape[1] * scale)))
    boxes = rescale_boxes(boxes - np.tile(origin, 2), image.shape, canvas_shape).clip(-10, canvas_side + 10)
    colours = [BOX_COLOURS[box_type] for box_type in thumbnail.box_types]
    canvas = draw_boxes(
        resize_image(image, canvas_shape), boxes, thumbnail.labels, colours=colours, line_width=6
    )
    canvas = resize_image(canvas, limit_shape(canvas.shape, output_side))
    return base64.b64encode(encode_jpeg(canvas, quality=60)).decode()


def _select_class_galleries(
    evaluation: Evaluation, class_result: ClassResult, gallery_size: int
) -> dict[str, list[Thumbnail]]:
    def make_crop(image_index: int, box: Float64Array, box_type: str, caption: str) -> Thumbnail:
        sample = evaluation.samples[image_index]
        box_types = [box_type] + ["ground truth"] * len(sample.boxes)
        return Thumbnail(sample, np.vstack([box, sample.boxes]), box_types, caption)

    def select_top_detections(mask: BoolArray, box_type: str) -> list[Thumbnail]:
        thumbnails = []
        for row in np.flatnonzero(mask & class_result.is_predicted_positive)[:gallery_size]:
            caption = (
                f"{class_result.scores[row]:.2f}, "
                f"{FALSE_POSITIVE_TYPES.get(class_result.outcomes[row], box_type)}"
            )
            thumbnails.append(
                make_crop(class_result.image_indices[row], class_result.boxes[row], box_type, caption)
            )
        return thumbnails

    is_true_positive = class_result.outcomes == Outcome.TRUE_POSITIVE
    false_negative_boxes = np.array(
        [
            evaluation.samples[image_index].boxes[object_index]
            for image_index, object_index in class_result.false_negatives
        ]
    )
    largest_indices = np.argsort(-compute_box_areas(false_negative_boxes), kind="stable")[:gallery_size]
    return {
        "Highest-scoring true positives": select_top_detections(is_true_positive, "true positive"),
        "Highest-scoring false positives": select_top_detections(~is_true_positive, "false positive"),
        "Largest false negatives": [
            make_crop(
                class_result.false_negatives[i, 0],
                false_negative_boxes[i],
                "false negative",
                "false negative",
            )
            for i in largest_indices
        ],
    }
