"""The evaluation report: one self-contained HTML page of metrics and error analysis."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import jinja2
import numpy as np

from ...runtime.errors import SeldetError
from ...runtime.files import PathLike, atomic_write
from ...runtime.parallel.workers import Workers, call_or_return_error
from ..coco import COCO_METRICS
from ..curves import METRICS, compute_precision_recall
from ..matching import BACKGROUND_IOU
from ..results import ClassResult, Evaluation
from .confusion import compute_confusion_matrix, select_most_confused_classes
from .gallery import (
    BOX_COLOURS,
    FALSE_POSITIVE_TYPES,
    Thumbnail,
    render_thumbnail,
    select_full_images,
    select_galleries,
)

_MAX_MATRIX_CLASSES = 20  # a confusion matrix of hundreds of classes is unreadable
_PLOT_SIDE = 200  # SVG units; must equal the size of the axes in page.html


def write_report(
    evaluation: Evaluation,
    path: PathLike,
    title: str = "Detection results",
    proposal_recall: Mapping[str, float] | None = None,
    workers: Workers | None = None,
    source: str = "Detections",
) -> None:
    """Write the HTML report of an evaluation.

    Parameters
    ----------
    evaluation : Evaluation
        Thumbnails are omitted for samples whose image cannot be read.
    path : path-like
        The output file, which is replaced atomically.
    title : str
        The page title. Only a title that starts with "Detection" identifies the file as a replaceable report.
    proposal_recall : mapping of str to float, optional
        Class name to the recall of the model's proposals.
    workers : Workers, optional
        The pool that renders the thumbnails.
    source : str
        Description of the evaluated model or results.
    """
    full_images, galleries = select_full_images(evaluation), select_galleries(evaluation)
    crops = [
        thumbnail
        for class_galleries in galleries.values()
        for gallery in class_galleries.values()
        for thumbnail in gallery
    ]
    confusion_matrix = compute_confusion_matrix(evaluation)
    html = _load_template().render(
        title=title,
        source=source,
        evaluation=evaluation,
        metric_description=METRICS[evaluation.metric],
        coco_titles=COCO_METRICS,
        background_iou=BACKGROUND_IOU,
        false_positive_types=FALSE_POSITIVE_TYPES,
        box_colours=BOX_COLOURS,
        proposal_recall=proposal_recall or {},
        confusion_matrix=confusion_matrix,
        matrix_classes=select_most_confused_classes(confusion_matrix, _MAX_MATRIX_CLASSES),
        full_images=full_images,
        galleries=galleries,
        encoded_images=_render_thumbnails(full_images + crops, workers or Workers()),
    )
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_curve": _format_curve, "format_percentage": _format_percentage}
    return environment.get_template("page.html")


def _render_thumbnails(thumbnails: Sequence[Thumbnail], workers: Workers) -> dict[Thumbnail, str]:
    """Map each thumbnail to its base64-encoded JPEG, omitting those that fail to render."""
    encoded_images = workers.map(
        partial(call_or_return_error, render_thumbnail), thumbnails, "rendering thumbnails"
    )
    return {
        thumbnail: encoded_image
        for thumbnail, encoded_image in zip(thumbnails, encoded_images, strict=True)
        if not isinstance(encoded_image, SeldetError)
    }


def _format_percentage(fraction: float) -> str:
    """Round to a whole percentage, but give 0% and 100% only for exactly 0 and 1."""
    return f"{min(max(fraction, 0.01), 0.99) if 0 < fraction < 1 else fraction:.0%}"


def _format_curve(class_result: ClassResult) -> str:
    """Format the precision-recall curve as the `points` attribute of an SVG polyline."""
    is_true_positive = class_result.is_true_positive
    if len(is_true_positive) == 0:
        return ""
    precision, recall = compute_precision_recall(is_true_positive, class_result.object_count)
    # The curve has vertices only at a true positive and just before one; between them it is vertical.
    is_vertex = is_true_positive | np.append(is_true_positive[1:], True)
    points = _PLOT_SIDE * np.column_stack(
        [[0, *recall[is_vertex]], 1 - np.append(precision[0], precision[is_vertex])]
    )
    return " ".join(dict.fromkeys(f"{x:.0f},{y:.0f}" for x, y in points.tolist()))
