"""The public interface of a trained detector."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import __version__
from ..imaging.boxes import as_boxes
from ..imaging.detections import Detections, ScoredBoxes
from ..imaging.io.images import ImageLike, as_image
from ..imaging.io.tone_mapping import ToneCurve
from ..runtime.arrays import Float32Array
from ..runtime.cache.store import compute_digest
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike
from ..runtime.parallel.threads import limit_library_threads, resolve_job_count
from ..runtime.parallel.workers import Workers
from .attribution import compute_attribution_map
from .inference import Pipeline
from .resizing import View
from .serialization import encode_model, read_model, write_model
from .thresholds import Threshold, resolve_thresholds
from .tile_layout import TileLayout
from .tiling import detect_in_image

_IMMUTABLE_IMAGE_TYPES = (str, bytes, os.PathLike)


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """A trained object detector, from `seldet.train` or `Detector.load`. It is safe to share among threads.

    Attributes
    ----------
    pipeline : Pipeline
        The components of inference on one view.
    tile_layout : TileLayout
    tone_curve : ToneCurve or None
        The mapping of images with more than 8 bits. With None, each is stretched over its own range.
    training : mapping
        The resolved settings and the validation metrics.
    version : str
        The seldet version that trained it.
    """

    pipeline: Pipeline
    tile_layout: TileLayout
    tone_curve: ToneCurve | None = None
    training: Mapping[str, Any] = field(default_factory=dict)
    version: str = __version__

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model file of this or any earlier release.

        Parameters
        ----------
        path : path-like
            A file that `save` wrote, or "voc" for the pretrained model unless a file has that name.

        Returns
        -------
        Detector
        """
        return cls(*read_model(path))

    def save(self, path: PathLike) -> None:
        """Write one self-contained HDF5 file, atomically.

        Parameters
        ----------
        path : path-like
        """
        write_model(path, self.pipeline, self.tile_layout, self.tone_curve, self.training, self.version)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names."""
        return self.pipeline.classes

    @property
    def thresholds(self) -> Mapping[str, float]:
        """Each class's default score threshold."""
        return self.pipeline.thresholds

    @property
    def held_out(self) -> tuple[str, ...]:
        """The image ids of the validation split, if training had to make one."""
        return tuple(self.training.get("held_out", ()))

    @cached_property
    def digest(self) -> str:
        """A hash of everything that determines its detections, besides the image and the code."""
        return compute_digest(encode_model(self.pipeline, self.tile_layout, self.tone_curve))

    def detect(
        self,
        image: ImageLike,
        threshold: Threshold = None,
        jobs: int | None = None,
        *,
        tiles: bool | None = None,
    ) -> Detections:
        """Detect the objects in one image.

        Parameters
        ----------
        image : path, bytes, binary file, PIL image, or RGB array (height, width, 3)
        threshold : float or mapping of str to float, optional
            The minimum score, for all classes or for some. The default is `thresholds`. `-math.inf` includes
            the low-score detections that average precision needs.
        jobs : int, optional
            Thread count; the default is every core. The result does not depend on it.
        tiles : bool, optional
            Whether to use tiled inference. By default the model decides.

        Returns
        -------
        Detections
            In descending score order: `boxes`, float64 `(N, 4)` as `x0, y0, x1, y1` in image pixels;
            `scores`, float64 `(N,)`, the probability of a true positive; and `labels`, str `(N,)`.
        """
        return self.propose_and_detect(image, threshold, jobs, tiles=tiles)[1]

    def propose_and_detect(
        self,
        image: ImageLike,
        threshold: Threshold = None,
        jobs: int | None = None,
        *,
        tiles: bool | None = None,
    ) -> tuple[ScoredBoxes, Detections]:
        """Detect the objects in one image, and also return the proposals.

        Parameters
        ----------
        image, threshold, jobs, tiles
            As for `detect`.

        Returns
        -------
        proposals : ScoredBoxes
        detections : Detections
        """
        thresholds, pixels = self.resolve_thresholds(threshold), as_image(image, self.tone_curve)
        with limit_library_threads():
            proposals, detections = detect_in_image(
                self.pipeline, self.tile_layout, pixels, thresholds, resolve_job_count(jobs), tiles
            )
        return (
            proposals.attach_image(image, pixels, self.tone_curve),
            detections.attach_image(image, pixels, self.tone_curve),
        )

    def detect_many(
        self,
        images: Iterable[ImageLike],
        threshold: Threshold = None,
        jobs: int | None = None,
        *,
        tiles: bool | None = None,
        scheduler: str | None = None,
        progress: bool = False,
    ) -> Iterator[Detections]:
        """Detect the objects in many images, lazily and in parallel.

        Parameters
        ----------
        images : iterable of images
            Only a few are prefetched, so it may be infinite. An unreadable image raises `SeldetError`.
        threshold, jobs, tiles
            As for `detect`.
        scheduler : str, optional
            The address of a Dask scheduler.
        progress : bool
            Whether to show a progress bar.

        Yields
        ------
        Detections
            One for each image, in order.
        """
        if isinstance(images, _IMMUTABLE_IMAGE_TYPES):
            raise SeldetError("detect_many takes many images; pass one image to detect, or put it in a list")
        self.prepare_stages()
        image_count = len(images) if isinstance(images, Sized) else None
        workers = Workers(jobs, scheduler, progress)
        jobs_per_image = workers.get_jobs_per_item(image_count or workers.jobs)
        detect = partial(
            self.detect, threshold=self.resolve_thresholds(threshold), jobs=jobs_per_image, tiles=tiles
        )
        # The iterable may refill an array or close a file before a worker reads it.
        snapshots = (
            image if isinstance(image, _IMMUTABLE_IMAGE_TYPES) else as_image(image, self.tone_curve).copy()
            for image in images
        )
        # Only a cluster needs the block, which limits the caller's libraries to one thread between images.
        with workers if scheduler else nullcontext():
            yield from workers.map(detect, snapshots, "detecting", count=image_count)

    def propose(self, image: ImageLike, jobs: int | None = None) -> ScoredBoxes:
        """Return the proposals that `detect` scores in the full image.

        Parameters
        ----------
        image, jobs
            As for `detect`.

        Returns
        -------
        ScoredBoxes
            In rank order, with float64 `(N, 4)` boxes in image pixels.
        """
        pixels = as_image(image, self.tone_curve)
        view = View.from_full_image(pixels, self.pipeline.working_size)
        proposals = self.pipeline.search.run(view.resized_pixels, jobs)
        boxes = view.map_to_image_coordinates(proposals.boxes)
        return ScoredBoxes(boxes, proposals.scores).attach_image(image, pixels, self.tone_curve)

    def explain(
        self,
        image: ImageLike,
        box: ArrayLike,
        label: str,
        jobs: int | None = None,
        *,
        tiles: bool | None = None,
    ) -> Float32Array:
        """Attribute the first stage's margin for one box to the image's pixels.

        Parameters
        ----------
        image, jobs, tiles
            As for `detect`.
        box : array-like (4,)
            `x0, y0, x1, y1` in image pixels.
        label : str
            The class whose margin is explained.

        Returns
        -------
        float32 (height, width)
            Each pixel's contribution to the margin.
        """
        if label not in self.classes:
            raise SeldetError(f"this model has no class {label!r}; it has {', '.join(self.classes)}")
        return compute_attribution_map(
            self.pipeline,
            self.tile_layout,
            as_image(image, self.tone_curve),
            as_boxes(np.reshape(box, (1, -1))),
            self.classes.index(label),
            resolve_job_count(jobs),
            tiles,
        )

    def prepare_stages(self) -> None:
        """Load what the stages need besides the model file, so that a missing backbone is reported early."""
        for stage in self.pipeline.cascade.stages:
            stage.load_dependencies()

    def resolve_thresholds(self, threshold: Threshold) -> dict[str, float]:
        """Return each class's threshold, given the `threshold` argument of `detect`."""
        return resolve_thresholds(threshold, self.thresholds)

    def __repr__(self) -> str:
        return f"<Detector of {', '.join(self.classes)}>"
