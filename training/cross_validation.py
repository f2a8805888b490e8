"""What the out-of-fold detections say about a model: its accuracy, with intervals, and its thresholds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..evaluation import compute_average_precision
from ..runtime.arrays import Float64Array, FloatArray, IntArray

_MIN_THRESHOLD = 0.25  # below it, most detections of a weak class would be false positives
_SHRINKAGE_OBJECT_COUNT = 30
_BOOTSTRAP_REPLICATES = 400


class CrossValidationResult(NamedTuple):
    """Out-of-fold detections in descending score order, and the objects that they were matched against.

    The first four fields have one entry for each detection. `object_counts` is `(images, classes)`, with
    zeros for images that were not validated.
    """

    image_indices: IntArray
    class_indices: IntArray
    scores: FloatArray
    is_true_positive: FloatArray
    object_counts: IntArray

    def compute_mean_ap(self) -> float:
        """Return the mean area under the precision envelope, which is less noisy than 11-point AP."""
        aps = self.compute_class_aps("voc10")
        return 0.0 if np.isnan(aps).all() else float(np.nanmean(aps))

    def compute_class_aps(self, metric: str, image_weights: IntArray | None = None) -> Float64Array:
        """Return `(rows, classes)` APs for the rows of `image_weights`; NaN where a class has no object.

        A row says how many times each image counts. The default is one row of ones.
        """
        weights = np.ones((1, len(self.object_counts)), int) if image_weights is None else image_weights
        object_counts = weights @ self.object_counts
        aps = np.full(object_counts.shape, np.nan)
        for class_index, class_counts in enumerate(object_counts.T):
            class_mask = self.class_indices == class_index
            is_true_positive, image_indices = (
                self.is_true_positive[class_mask],
                self.image_indices[class_mask],
            )
            for row in np.flatnonzero(class_counts):
                resampled_outcomes = is_true_positive.repeat(weights[row, image_indices])
                aps[row, class_index] = compute_average_precision(
                    resampled_outcomes, class_counts[row], metric
                )
        return aps

    def choose_thresholds(self) -> list[float]:
        """Return half of each class's best F1, shrunk toward that of all classes pooled.

        For calibrated scores that threshold gives the best F1 (Lipton, Elkan and Naryanaswamy, 2014), and it
        varies far less than the score at which a small sample's F1 happens to peak.
        """
        object_counts = self.object_counts.sum(axis=0)
        # With nothing to validate on, the threshold is 0.5, which is the first stage's decision boundary.
        pooled_f1 = (
            _compute_best_f1(self.is_true_positive, int(object_counts.sum())) if object_counts.any() else 1.0
        )
        class_f1s = [
            _compute_best_f1(self.is_true_positive[self.class_indices == class_index], object_count)
            for class_index, object_count in enumerate(object_counts)
        ]
        shrunk_f1s = (object_counts * class_f1s + pooled_f1 * _SHRINKAGE_OBJECT_COUNT) / (
            object_counts + _SHRINKAGE_OBJECT_COUNT
        )
        return [max(_MIN_THRESHOLD, round(float(f1) / 2, 2)) for f1 in shrunk_f1s]


def summarize_cross_validation(
    result: CrossValidationResult, classes: Sequence[str], unit_indices: IntArray, seed: int
) -> dict[str, Any]:
    """Return the metrics that a model file records: empty if no object could be validated.

    The 95% intervals are from a percentile bootstrap over `unit_indices`, each image's group or region.
    """
    object_counts = result.object_counts.sum(axis=0)
    if not object_counts.any():
        return {}
    validated_units = np.unique(
        unit_indices[np.append(result.image_indices, np.flatnonzero(result.object_counts.any(axis=1)))]
    )
    resamples = np.random.default_rng(seed).choice(
        validated_units, (_BOOTSTRAP_REPLICATES, len(validated_units))
    )
    image_weights = np.array(
        [np.bincount(resample, minlength=unit_indices.max() + 1)[unit_indices] for resample in resamples]
    )
    ap_replicates = np.ma.masked_invalid(result.compute_class_aps("voc07", image_weights))
    (aps,) = result.compute_class_aps("voc07")
    is_reported = result.scores >= np.array(result.choose_thresholds())[result.class_indices]
    detection_counts = np.bincount(result.class_indices[is_reported], minlength=len(classes))
    true_positive_counts = np.bincount(
        result.class_indices[is_reported], result.is_true_positive[is_reported], len(classes)
    )
    metrics = {
        "objects": object_counts.tolist(),
        "ap": aps.tolist(),
        "ap_interval": [
            _compute_interval(class_replicates) if object_count else None
            for class_replicates, object_count in zip(ap_replicates.T, object_counts, strict=True)
        ],
        "precision": (true_positive_counts / np.maximum(detection_counts, 1)).tolist(),
        "recall": (true_positive_counts / np.maximum(object_counts, 1)).tolist(),
        "f1": (2 * true_positive_counts / np.maximum(detection_counts + object_counts, 1)).tolist(),
    }
    return {"map": float(np.nanmean(aps)), "map_interval": _compute_interval(ap_replicates.mean(axis=1))} | {
        metric: {
            classes[class_index]: class_values[class_index]
            for class_index in np.flatnonzero(object_counts).tolist()
        }
        for metric, class_values in metrics.items()
    }


def _compute_interval(replicates: np.ma.MaskedArray[Any, Any]) -> list[float]:
    return list(np.percentile(replicates.compressed(), [2.5, 97.5]).tolist())


def _compute_best_f1(is_true_positive: FloatArray, object_count: int) -> float:
    detection_counts = np.arange(1, len(is_true_positive) + 1)
    return float((2 * np.cumsum(is_true_positive) / (detection_counts + object_count)).max(initial=0))
