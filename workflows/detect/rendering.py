"""The worker-side step of `detect`, which turns an `ImageResult` into the payload of each output."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ...datasets import ImageFile
from ...datasets.pages import DecodedPage
from ...detector import Detector
from ...detector.batch import ImageResult, InMemoryImage
from ...imaging import Detections
from .drawing import Drawing, draw_detections
from .summary import Summary, estimate_correction_count


class RenderedOutputs(NamedTuple):
    """One payload for each output of `detect`. A worker sends this back, so it holds no input pixels.

    Attributes
    ----------
    record : (ImageFile, tuple of int, Detections)
        The arguments of the results writer: the image's metadata, its shape and the detections to write.
    drawing : Drawing
        The argument of the drawing writer; empty without `--draw`.
    summary : Summary
        The image's contribution to the final summary.
    """

    record: tuple[ImageFile, tuple[int, ...], Detections]
    drawing: Drawing
    summary: Summary


@dataclass(frozen=True)
class OutputRenderer:
    """A picklable callback for `detect_batch`.

    `output_thresholds` filter the detections that are written, and `display_thresholds` those that are drawn
    and counted. `is_prelabelling` is true if the output is label files.
    """

    model: Detector
    output_thresholds: dict[str, float]
    display_thresholds: dict[str, float]
    is_prelabelling: bool
    draw: bool
    explain: bool

    def __call__(self, result: ImageResult) -> RenderedOutputs:
        image = result.image
        if isinstance(image, InMemoryImage | DecodedPage):  # drop the decoded pixels
            image = ImageFile(image.id, image.path, frame=image.frame, time=image.time, page=image.page)
        output_detections = replace(result.detections.filter_by_score(self.output_thresholds), image=None)
        display_detections = output_detections.filter_by_score(self.display_thresholds)
        correction_count = (
            estimate_correction_count(result.detections, output_detections) if self.is_prelabelling else None
        )
        return RenderedOutputs(
            (image, result.pixels.shape, output_detections),
            draw_detections(self.model, result, display_detections, self.explain) if self.draw else [],
            Summary.from_image(image, display_detections, correction_count),
        )
