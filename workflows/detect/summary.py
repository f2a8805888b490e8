"""The final summary of `detect`: totals, and the images whose labels most need review."""

import heapq
import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from ...datasets import ImageFile
from ...imaging import Detections

_MAX_REVIEW_QUEUE_LENGTH = 10

logger = logging.getLogger("seldet")


@dataclass
class Summary:
    """Totals over any number of images.

    Attributes
    ----------
    input_counts : Counter of str
        The number of inputs of each type, "image" or "frame".
    class_counts : Counter of str
        The number of detections of each class.
    tiled_count : int
        The number of inputs that used tiled inference.
    review_queue : list of (float, str)
        The expected correction count and name of the images with the most expected corrections, descending.
    """

    input_counts: Counter[str] = field(default_factory=Counter)
    class_counts: Counter[str] = field(default_factory=Counter)
    tiled_count: int = 0
    review_queue: list[tuple[float, str]] = field(default_factory=list)

    @classmethod
    def from_image(cls, image: ImageFile, detections: Detections, correction_count: float | None) -> Self:
        """Summarize one image. `correction_count` is None unless a label file is written for it."""
        image_name = f"{image.path}, page {image.page.number}" if image.page else str(image.path)
        return cls(
            Counter(["image" if image.frame is None else "frame"]),
            Counter(detections.labels.tolist()),
            int(detections.tiles > 0),
            [] if correction_count is None else [(correction_count, image_name)],
        )

    def update(self, other: Summary) -> None:
        """Add the totals of `other`."""
        self.input_counts.update(other.input_counts)
        self.class_counts.update(other.class_counts)
        self.tiled_count += other.tiled_count
        self.review_queue = heapq.nlargest(_MAX_REVIEW_QUEUE_LENGTH, self.review_queue + other.review_queue)


def log_summary(summary: Summary) -> None:
    """Log `summary`, with the totals on the last line."""
    if summary.tiled_count:
        logger.info(
            "used tiled inference on %d of %d images; --no-tiles disables it",
            summary.tiled_count,
            summary.input_counts.total(),
        )
    if len(summary.review_queue) > 1:
        logger.info(
            "review these first (expected false positives plus false negatives):%s",
            "".join(f"\n{count:6.1f}  {image_name}" for count, image_name in summary.review_queue),
        )
    input_totals = " and ".join(_format_count(count, noun) for noun, count in summary.input_counts.items())
    class_totals = ", ".join(
        f"{class_name} {count:,}" for class_name, count in summary.class_counts.most_common()
    )
    logger.info(
        "found %s in %s%s",
        _format_count(summary.class_counts.total(), "object"),
        input_totals or "0 images",
        class_totals and f": {class_totals}",
    )


def estimate_correction_count(candidates: Detections, labels: Detections) -> float:
    """Return the expected number of false positives in `labels` plus false negatives among `candidates`.

    `labels` is a subset of `candidates`. A score is the probability of a true positive, so each label
    contributes 1 − score, and each other candidate its score.
    """
    return float((1 - labels.scores).sum() + candidates.scores.sum() - labels.scores.sum())


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
