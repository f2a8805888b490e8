"""Expected calibration error (ECE) of a model's scores, on a labelled split that it was not trained on.

python -m benchmarks.calibration MODEL DATASET SPLIT
"""

import argparse
from collections.abc import Sequence

import numpy as np
from seldet import Detector
from seldet.datasets import Sample, load_dataset
from seldet.evaluation import Outcome, match_detections
from seldet.runtime.arrays import Array
from tabulate import tabulate

_MIN_SCORE = 0.1  # the many lower scores are almost exactly calibrated, and would dominate the mean
_BIN_EDGES = [0.3, 0.5, 0.7, 0.9]
_SIMULATION_COUNT = 1000


def collect_outcomes(model: Detector, samples: Sequence[Sample]) -> tuple[Array, Array]:
    """Return the score and the true-positive flag of every detection that is not ignored."""
    scores, true_positive_masks = [], []
    detections_per_image = model.detect_many([sample.path for sample in samples if sample.path], _MIN_SCORE)
    for sample, detections in zip(samples, detections_per_image, strict=True):
        outcomes = match_detections(
            detections.boxes, detections.labels, sample.boxes, sample.labels, sample.difficult
        ).outcomes
        is_evaluated = outcomes != Outcome.IGNORED
        scores.append(detections.scores[is_evaluated])
        true_positive_masks.append(outcomes[is_evaluated] == Outcome.TRUE_POSITIVE)
    return np.concatenate(scores), np.concatenate(true_positive_masks)


def compute_calibration_error(scores: Array, is_true_positive: Array) -> float:
    """Compute the ECE over the bins of `_BIN_EDGES`."""
    bin_errors = np.bincount(np.digitize(scores, _BIN_EDGES), scores - is_true_positive)
    return float(np.abs(bin_errors).sum() / len(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure a model's expected calibration error.")
    for argument_name in ("model", "dataset", "split"):
        parser.add_argument(argument_name)
    args = parser.parse_args()
    model, samples = Detector.load(args.model), load_dataset(args.dataset, args.split).samples
    scores, is_true_positive = collect_outcomes(model, samples)
    bin_indices = np.digitize(scores, _BIN_EDGES)
    bin_masks = (bin_indices == bin_index for bin_index in np.unique(bin_indices))
    rows = [(int(mask.sum()), scores[mask].mean(), is_true_positive[mask].mean()) for mask in bin_masks]
    print(tabulate(rows, ["detections", "mean score", "precision"], floatfmt=".3f"))
    ece = compute_calibration_error(scores, is_true_positive)
    # Perfectly calibrated scores also have a non-zero ECE on a finite sample.
    simulated_outcomes = np.random.default_rng(0).random((_SIMULATION_COUNT, len(scores))) < scores
    noise_floor = np.mean([compute_calibration_error(scores, outcomes) for outcomes in simulated_outcomes])
    print(f"calibration error {ece:.3f} on {len(scores)} detections; sampling noise gives {noise_floor:.3f}")


if __name__ == "__main__":
    main()
