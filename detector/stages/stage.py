"""The base classes of a stage: an extractor of per-box feature vectors, and a scorer of those vectors.

Margins are on an SVM's scale: above 1 is a confident positive, and below −1 a confident negative.
In shapes, N is the number of boxes and C the number of classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import cv2
import numpy as np

from ...features.image_context import Extractor, ImageContext
from ...runtime.arrays import Array, Float32Array, Float64Array, FloatArray, IntArray
from ...runtime.errors import SeldetError
from ...runtime.parallel.threads import map_threads
from .box_coder import decode_deltas, split_outputs

type ArrayGroups = Mapping[str, Mapping[str, Array]]


class Scorer(Protocol):
    """Maps feature vectors to outputs: one margin per class, unless its stage regresses boxes."""

    @property
    def biases(self) -> FloatArray:
        """One bias per output."""

    def score(self, features: Any, /) -> FloatArray:
        """Return the `(N, output_count)` outputs for N feature vectors."""


class StageOutput(NamedTuple):
    """The result of scoring boxes.

    Attributes
    ----------
    boxes : (N, 4) float64 array
        The boxes after box regression, if the stage has any.
    margins : (N, C) or (N,) float32 array
        For every class, or for one class per box.
    """

    boxes: Float64Array
    margins: Float32Array


class StageState(NamedTuple):
    """The serialized form of a stage.

    Attributes
    ----------
    settings : dict
        JSON values.
    groups : mapping of str to mapping of str to array
        Named groups of arrays. Stages of one model share a group by using the same name.
    """

    settings: dict[str, Any]
    groups: ArrayGroups


@dataclass(frozen=True, eq=False)
class Stage[ExtractorType: Extractor[Any, Any], ScorerType: Scorer](ABC):
    """One stage of a cascade.

    Attributes
    ----------
    extractor : Extractor
    scorer : Scorer
    kind : str
        The type's name in presets and model files.
    version : int
        Stored in model files, and checked on loading. It covers all code and every unstored constant that
        determines the stage's output, including its extractor's: increment it when one of them changes.
        The `*_CACHE_VERSION` constants only invalidate cache entries, and are independent of it.
    batch_size : int
        The maximum number of feature vectors that one thread holds.
    """

    kind: ClassVar[str]
    version: ClassVar[int]
    batch_size: ClassVar[int]

    extractor: ExtractorType
    scorer: ScorerType

    @property
    def output_count(self) -> int:
        """The number of scorer outputs per box."""
        return len(self.scorer.biases)

    @classmethod  # noqa: B027 (most stages have no external dependency)
    def load_dependencies(cls) -> None:
        """Load the dependencies that a model file does not contain, or raise `SeldetError`."""

    def score(self, image_context: ImageContext, boxes: Float64Array) -> StageOutput:
        """Score every box for every class, as the first stage of a cascade does.

        Parameters
        ----------
        image_context : ImageContext
        boxes : (N, 4) float64 array

        Returns
        -------
        StageOutput
            Boxes `(N, 4)` and margins `(N, C)`.
        """
        return StageOutput(boxes, self.compute_outputs(image_context, boxes))

    def score_pairs(
        self, image_context: ImageContext, boxes: Float64Array, box_indices: IntArray, class_indices: IntArray
    ) -> StageOutput:
        """Score (box, class) pairs, as the later stages of a cascade do.

        Parameters
        ----------
        image_context : ImageContext
        boxes : (N, 4) float64 array
        box_indices, class_indices : (P,) int array
            The box and the class of each pair.

        Returns
        -------
        StageOutput
            Boxes `(P, 4)` and margins `(P,)`.
        """
        unique_indices, inverse_indices = np.unique(box_indices, return_inverse=True)
        regressed_boxes, margins = self.score(image_context, boxes[unique_indices])
        return StageOutput(regressed_boxes[inverse_indices], margins[inverse_indices, class_indices])

    def compute_score_multipliers(self, margins: FloatArray) -> FloatArray | float:
        """Return the factors, from 0 to 1, for the calibrated scores of detections with these `margins`."""
        return 1.0

    def compute_attribution(
        self, image_context: ImageContext, box: Float64Array, class_index: int
    ) -> Float32Array:
        """Compute each pixel's contribution to one margin.

        Parameters
        ----------
        image_context : ImageContext
        box : (4,) float64 array
        class_index : int

        Returns
        -------
        attribution : (height, width) float32 array
        """
        raise SeldetError(f"a {self.kind} stage does not support attribution maps")

    @abstractmethod
    def get_state(self) -> StageState:
        """Serialize the stage. Keys are literals, so that renaming a field changes no file."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: StageState) -> Self:
        """Deserialize the result of `get_state`."""

    def compute_outputs(self, image_context: ImageContext, boxes: Float64Array) -> Float32Array:
        """Return the scorer's `(N, output_count)` outputs for `boxes`."""
        outputs = np.empty((len(boxes), self.output_count), np.float32)

        def score_batch(batch_slice: slice, features: Any) -> None:
            outputs[batch_slice] = self.scorer.score(features)

        self.process_batches(image_context, boxes, score_batch)
        return outputs

    def process_batches(
        self, image_context: ImageContext, boxes: Float64Array, callback: Callable[[slice, Any], None]
    ) -> None:
        """Call `callback` with each batch's slice of `boxes` and its features, on the context's threads."""
        feature_maps = self.extractor.compute_feature_maps(image_context)
        batch_count = self.count_batches(len(boxes), image_context.jobs)

        def process_batch(batch_index: int) -> None:
            # Batches are interleaved because the large, expensive boxes come first.
            batch_slice = slice(batch_index, None, batch_count)
            callback(batch_slice, self.extractor.extract_features(feature_maps, boxes[batch_slice]))

        map_threads(process_batch, range(min(batch_count, len(boxes))), image_context.jobs)

    def count_batches(self, box_count: int, job_count: int) -> int:
        """Return the smallest multiple of `job_count` that keeps batches within `batch_size`."""
        return job_count * -(-box_count // (job_count * self.batch_size))


class BoxRegressionStage[ExtractorType: Extractor[Any, Any], ScorerType: Scorer](
    Stage[ExtractorType, ScorerType]
):
    """A stage whose scorer outputs class logits and box deltas. A margin is `logit / logits_per_margin`."""

    logits_per_margin: ClassVar[float] = 1

    def score(self, image_context: ImageContext, boxes: Float64Array) -> StageOutput:
        return self.predict(image_context, boxes)

    def predict(self, image_context: ImageContext, boxes: Float64Array) -> StageOutput:
        """Run one forward pass: return the regressed boxes, and the margins of the input `boxes`."""
        logits, deltas = split_outputs(self.compute_outputs(image_context, boxes))
        regressed_boxes = decode_deltas(boxes, deltas, image_context.shape)
        return StageOutput(regressed_boxes, np.asarray(logits / np.float32(self.logits_per_margin)))

    def count_batches(self, box_count: int, job_count: int) -> int:
        # A matrix product's rounding depends on its shape, which therefore must not depend on `job_count`.
        return super().count_batches(box_count, 1)


type AnyStage = Stage[Any, Any]


def resize_attribution_map(attribution: Float32Array, shape: tuple[int, ...]) -> Float32Array:
    """Resize an attribution map, preserving its sum.

    Parameters
    ----------
    attribution : 2-D float32 array
    shape : tuple of int
        The output's height and width. Further entries are ignored.

    Returns
    -------
    (height, width) float32 array
    """
    height, width = shape[:2]
    scaled_attribution = attribution * np.float32(attribution.size / (height * width))
    return np.asarray(
        cv2.resize(scaled_attribution, (width, height), interpolation=cv2.INTER_AREA), np.float32
    )
