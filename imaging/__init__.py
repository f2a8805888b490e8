"""Boxes, IoU and NMS; image decoding, colour spaces and drawing."""

from .boxes import apply_nms, compute_iou_matrix
from .detections import Detections, ScoredBoxes
from .io.images import as_image, read_image, read_pages, resize_image

__all__ = [
    "Detections",
    "ScoredBoxes",
    "apply_nms",
    "as_image",
    "compute_iou_matrix",
    "read_image",
    "read_pages",
    "resize_image",
]
