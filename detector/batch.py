"""Running a detector over a dataset's images or a video's frames, with checkpoints and per-image errors."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..datasets import ImageFile
from ..imaging.detections import Detections, ScoredBoxes
from ..imaging.io.images import ImageLike, as_image
from ..runtime.arrays import UInt8Array
from ..runtime.cache.store import Cache, compute_digest
from ..runtime.errors import SeldetError
from ..runtime.parallel.workers import Workers, call_or_return_error
from ..runtime.source_digest import compute_source_digest
from .model import Detector
from .thresholds import Threshold

_DIGEST_STRIDE = 8


@dataclass(frozen=True, eq=False)
class InMemoryImage(ImageFile):
    """An image, such as a video frame, that is read from `source` instead of `path`."""

    source: ImageLike = field(repr=False)

    def read(self, min_side: int | None = None) -> UInt8Array:
        return as_image(self.source, self.tone_curve)

    def compute_digest(self) -> str:
        """Hash a subsample of the pixels: hashing all of them would slow a run."""
        return compute_digest([str(self.path), self.id, self.read()[::_DIGEST_STRIDE, ::_DIGEST_STRIDE]])


class ImageResult(NamedTuple):
    """One image with its proposals and detections, and the thread count for further work on it."""

    image: ImageFile
    pixels: UInt8Array
    proposals: ScoredBoxes
    detections: Detections
    jobs: int


def detect_batch[Output](
    model: Detector,
    images: Iterable[ImageFile],
    extract_output: Callable[[ImageResult], Output],
    workers: Workers,
    threshold: Threshold = -math.inf,
    tiles: bool | None = None,
    label: str = "detecting",
    *,
    count: int | None = None,
    checkpoints: str | None = None,
) -> Iterator[Output | SeldetError]:
    """Run `model` on each image.

    Parameters
    ----------
    model : Detector
    images : iterable of ImageFile
    extract_output : callable
        Reduces an `ImageResult` to what the caller needs. It runs on the worker.
    workers : Workers
    threshold, tiles
        As for `Detector.detect`.
    label : str
        The progress bar's label.
    count : int, optional
        The approximate length of a lazy `images`.
    checkpoints : str, optional
        A result of `get_checkpoint_namespace`. Detections are stored there, and those that are loaded from
        there have no proposals.

    Returns
    -------
    iterator
        For each image in order, its output, or the `SeldetError` that reading it raised.
    """
    model.prepare_stages()
    count = len(images) if isinstance(images, Sized) else count
    jobs = workers.get_jobs_per_item(count or workers.jobs)
    task = _DetectionTask(
        model, extract_output, model.resolve_thresholds(threshold), tiles, jobs, workers.cache, checkpoints
    )
    return workers.map(partial(call_or_return_error, task), images, label, count=count)


def get_checkpoint_namespace(model: Detector, settings: object) -> str:
    """Return the cache namespace of a run of this model and code. `settings` holds threshold and tiles."""
    source_digest = compute_source_digest(inspect.getfile(type(model)))
    return f"detections-{compute_digest([model.digest, source_digest, settings])}"


@dataclass(frozen=True)
class _DetectionTask[Output]:
    model: Detector
    extract_output: Callable[[ImageResult], Output]
    thresholds: dict[str, float]
    use_tiles: bool | None
    jobs: int
    cache: Cache
    namespace: str | None

    def __call__(self, image: ImageFile) -> Output:
        image = replace(image, tone_curve=self.model.tone_curve)
        pixels, cache_key = image.read(), self.namespace and image.compute_digest()
        if self.namespace and (checkpoint := self.cache.load(self.namespace, cache_key)):
            proposals = ScoredBoxes(np.empty((0, 4)), np.empty(0))
            detections = Detections(
                checkpoint["boxes"],
                checkpoint["scores"],
                checkpoint["labels"],
                classes=self.model.classes,
                tiles=int(checkpoint["tiles"]),
            )
        else:
            proposals, detections = self.model.propose_and_detect(
                pixels, self.thresholds, self.jobs, tiles=self.use_tiles
            )
            if self.namespace:
                field_names = "boxes", "scores", "labels", "tiles"
                self.cache.store(
                    self.namespace,
                    cache_key,
                    {field_name: getattr(detections, field_name) for field_name in field_names},
                )
        return self.extract_output(ImageResult(image, pixels, proposals, detections, self.jobs))
