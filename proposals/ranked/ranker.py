"""The ranked mode: three small gradient-boosted tree models refine and rank the boxes of a pool.

1. The region scorer scores every node from its hierarchy's features, and the top nodes are preselected.
2. The side regressor predicts a delta for each side of the preselected boxes.
3. The box scorer scores the regressed and the original boxes, from appearance and voting features.

The boxes are then re-ranked for diversity. `training.ranker` fits the models.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...runtime.arrays import Array, Float32Array, Int32Array, Int64Array, UInt8Array
from ...runtime.errors import SeldetError
from ...runtime.files import PathLike
from ..pool import RegionPool, find_unique_boxes
from ..strategy import Strategy
from .diversity import select_diverse_boxes
from .preselection import Preselection, compute_box_features, compute_size_weights
from .region_features import compute_region_features
from .trees import TreeEnsemble

# The version of a stored ranker, in its own file or inside a model file. Besides the keys of `to_arrays`, it
# covers every constant that determines a stored ranker's output and is not stored with it: those of this
# package, the order of the features, and those of the segmentation, histograms and grouping. Changing any of
# them requires a new version. `SEARCH_CACHE_VERSION` only invalidates cached proposals.
FORMAT_VERSION = 1
PRETRAINED_RANKER_PATH = Path(__file__).with_name("ranker.npz")
MIN_LIST_LENGTH = 2000
_ORIGINAL_BOX_WEIGHT = 0.5  # a regressed box is usually the better one, and its original is the fallback
_OUTPUT_FRACTION = 4 / 9  # of the preselection count; lower-ranked boxes are near-duplicates


class RankedBoxes(NamedTuple):
    """Boxes by descending score, with the index of the pool box that each comes from."""

    boxes: Int32Array  # (N, 4)
    scores: Float32Array  # (N,)
    pool_indices: Int64Array  # (N,)


class RefinedBoxes(NamedTuple):
    """N regressed boxes followed by their N originals."""

    boxes: Int32Array  # (2N, 4)
    feature_matrices: list[Float32Array]  # (features, N) for the regressed boxes and for the originals
    unique_indices: Int64Array  # into `boxes`


@dataclass(frozen=True, eq=False)
class Ranker:
    """A strategy, and the models that were fitted to its hierarchies.

    Attributes
    ----------
    strategy : Strategy
    region_scorer : TreeEnsemble
        Predicts the log score of a node, for preselection.
    side_regressor : TreeEnsemble
        Predicts the inward delta of a box's side, as a fraction of the box's width or height.
    box_scorer : TreeEnsemble
        Predicts the log score of a box.
    """

    strategy: Strategy
    region_scorer: TreeEnsemble
    side_regressor: TreeEnsemble
    box_scorer: TreeEnsemble

    def rank_boxes(
        self,
        image: UInt8Array,
        pool: RegionPool,
        min_side: int,
        max_boxes: int | None,
        object_size: float | None = None,
        min_list_length: int = MIN_LIST_LENGTH,
    ) -> RankedBoxes:
        """Preselect, refine and rank the boxes of a pool.

        Parameters
        ----------
        image : (height, width, 3) uint8 array
            RGB.
        pool : RegionPool
            The hierarchies of `strategy` on `image`.
        min_side : int
            Minimum side of a box, in pixels.
        max_boxes : int or None
            Maximum number of boxes to return.
        object_size, min_list_length
            See `Search`.

        Returns
        -------
        RankedBoxes
        """
        preselection = preselect_boxes(self.region_scorer, image, pool, min_side, object_size)
        boxes, feature_matrices, unique_indices = refine_boxes(self.side_regressor, preselection, min_side)
        log_scores = [self.box_scorer.predict(features) for features in feature_matrices]
        scores = np.exp(log_scores) * np.array([[1], [_ORIGINAL_BOX_WEIGHT]])
        scores *= compute_size_weights(boxes, object_size).reshape(2, -1)
        preselection_count = len(preselection.pool_indices)
        list_length = compute_list_length(preselection_count, min_list_length)
        order, gains = select_diverse_boxes(
            boxes[unique_indices], scores.take(unique_indices), min(list_length, max_boxes or list_length)
        )
        selected_indices = unique_indices[order]
        pool_indices = preselection.pool_indices[selected_indices % preselection_count]
        return RankedBoxes(boxes[selected_indices], gains, pool_indices)

    def get_cache_key(self) -> dict[str, Any]:
        """Return the strategy and the models in a form that `compute_digest` accepts."""
        return {
            "strategy": self.strategy.to_dict(),
            "regions": self.region_scorer,
            "sides": self.side_regressor,
            "boxes": self.box_scorer,
        }

    def to_arrays(self) -> dict[str, Array]:
        """Serialize the ranker.

        Returns
        -------
        dict of str to array
            The keys are stored in ranker files and model files, and must not change.
        """
        return {
            "regions_cues": self.region_scorer.features,
            "regions_thresholds": self.region_scorer.thresholds,
            "regions_leaves": self.region_scorer.leaves,
            "sides_cues": self.side_regressor.features,
            "sides_thresholds": self.side_regressor.thresholds,
            "sides_leaves": self.side_regressor.leaves,
            "boxes_cues": self.box_scorer.features,
            "boxes_thresholds": self.box_scorer.thresholds,
            "boxes_leaves": self.box_scorer.leaves,
            "format_version": np.array(FORMAT_VERSION),
            "strategy": np.array(json.dumps(self.strategy.to_dict()).encode()),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Ranker:
        """Deserialize a ranker.

        Parameters
        ----------
        arrays : mapping of str to array
            The result of `to_arrays`.

        Returns
        -------
        Ranker
        """
        if arrays["format_version"] != FORMAT_VERSION:
            raise SeldetError(
                f"unsupported ranker format {arrays['format_version']}, expected {FORMAT_VERSION}"
            )
        return cls(
            Strategy.from_dict(json.loads(arrays["strategy"].item())),
            TreeEnsemble(arrays["regions_cues"], arrays["regions_thresholds"], arrays["regions_leaves"]),
            TreeEnsemble(arrays["sides_cues"], arrays["sides_thresholds"], arrays["sides_leaves"]),
            TreeEnsemble(arrays["boxes_cues"], arrays["boxes_thresholds"], arrays["boxes_leaves"]),
        )

    def save(self, path: PathLike) -> None:
        """Write the ranker as a compressed NumPy archive, without pickled objects.

        Parameters
        ----------
        path : str or path-like
        """
        with Path(path).open("wb") as file:
            np.savez_compressed(file, **self.to_arrays())  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: PathLike) -> Ranker:
        """Read a ranker.

        Parameters
        ----------
        path : str or path-like
            A file written by `save` or by `python -m seldet.training.ranker`.

        Returns
        -------
        Ranker
        """
        with np.load(path) as archive:
            return cls.from_arrays(archive)


@cache
def load_pretrained_ranker() -> Ranker:
    """Load the ranker that is distributed with seldet, once per process.

    Returns
    -------
    Ranker
        Trained on the train split of VOC2007.
    """
    return Ranker.load(PRETRAINED_RANKER_PATH)


def compute_list_length(preselection_count: int, min_list_length: int) -> int:
    """Compute the maximum number of boxes that a ranker returns without `max_boxes`."""
    return max(min_list_length, round(_OUTPUT_FRACTION * preselection_count))


def preselect_boxes(
    region_scorer: TreeEnsemble,
    image: UInt8Array,
    pool: RegionPool,
    min_side: int,
    object_size: float | None = None,
) -> Preselection:
    """Score every node of `pool`, and keep the top-scoring unique boxes."""
    region_scores = np.exp(region_scorer.predict(compute_region_features(pool, image.shape)))
    return Preselection.from_pool(image, pool, region_scores, min_side, object_size)


def refine_boxes(side_regressor: TreeEnsemble, preselection: Preselection, min_side: int) -> RefinedBoxes:
    """Apply box regression, and compute the box scorer's features for the regressed and original boxes."""
    original_measurements = preselection.measure_boxes(preselection.boxes)
    side_features = preselection.compute_side_features(original_measurements)
    deltas = side_regressor.predict(side_features.reshape(len(side_features), -1)).reshape(4, -1)
    regressed_measurements = preselection.measure_boxes(preselection.apply_deltas(deltas, min_side))
    boxes = np.concatenate([regressed_measurements.boxes, original_measurements.boxes])
    feature_matrices = [
        compute_box_features(regressed_measurements),
        compute_box_features(original_measurements),
    ]
    return RefinedBoxes(boxes, feature_matrices, find_unique_boxes(boxes))
