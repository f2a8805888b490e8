"""Fitting the ranker to a dataset's ground-truth boxes, ignoring their classes.

    python -m seldet.training.ranker VOC2007 -o proposals/ranked/ranker.npz

produces the pretrained ranker, from the train split only. Each model is fitted to the output of the previous
one, so the hierarchies of all images stay in memory, about 5 MB per image.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from ...datasets import Sample, load_dataset
from ...imaging.boxes import compute_iou_matrix
from ...proposals import Strategy
from ...proposals.pool import RegionPool, build_hierarchies
from ...proposals.ranked.preselection import INWARD_SIGNS, compute_delta_scales
from ...proposals.ranked.ranker import Ranker, preselect_boxes, refine_boxes
from ...proposals.ranked.region_features import compute_region_features
from ...proposals.ranked.trees import LEAF_COUNT, TREE_DEPTH, TreeEnsemble
from ...runtime.arrays import Float32Array, Float64Array, FloatArray, Int32Array, UInt8Array
from ...runtime.files import atomic_write
from ...runtime.parallel.workers import Workers
from .pool_selection import sample_candidates, select_groupings

_MIN_SIDE = 8
_OBJECTS_PER_IMAGE = 3
_POOL_BUDGET_MILLISECONDS = 55


class _Examples(NamedTuple):
    """The training examples of one regression model."""

    features: Float32Array  # (examples, features)
    targets: FloatArray
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class _TrainingImage:
    """An image with its region pool, and the seed for sampling its examples."""

    pixels: UInt8Array
    ground_truth_boxes: FloatArray
    pool: RegionPool
    seed: int


def train_ranker(
    samples: Sequence[Sample], strategy: Strategy, workers: Workers, tree_count: int = 360
) -> Ranker:
    """Fit the three models of a ranker.

    Parameters
    ----------
    samples : sequence of Sample
        Training images. Those without objects are skipped.
    strategy : Strategy
        The hierarchies to fit the models to.
    workers : Workers
    tree_count : int
        Number of trees of the box scorer. The side regressor has a third, and the region scorer a quarter.

    Returns
    -------
    Ranker
    """
    positive_samples = [sample for sample in samples if len(sample.boxes)]
    images = list(
        workers.map(partial(_prepare_image, strategy), enumerate(positive_samples), "building hierarchies")
    )

    def fit_model(
        model_name: str,
        sample_examples: Callable[[_TrainingImage], _Examples],
        loss: str,
        iteration_count: int,
    ) -> TreeEnsemble:
        batches = workers.map(sample_examples, images, f"sampling {model_name} examples")
        features, targets, weights = map(np.concatenate, zip(*batches, strict=True))
        return fit_trees(features, targets, weights, loss, iteration_count)

    region_scorer = fit_model("region", _sample_region_examples, "poisson", tree_count // 4)
    side_regressor = fit_model(
        "side", partial(_sample_side_examples, region_scorer), "absolute_error", tree_count // 3
    )
    box_scorer = fit_model(
        "box", partial(_sample_box_examples, region_scorer, side_regressor), "poisson", tree_count
    )
    return Ranker(strategy, region_scorer, side_regressor, box_scorer)


def _prepare_image(strategy: Strategy, indexed_sample: tuple[int, Sample]) -> _TrainingImage:
    image_index, sample = indexed_sample
    pixels = sample.read()
    pool = RegionPool.from_hierarchies(build_hierarchies(pixels, strategy), pixels.shape)
    return _TrainingImage(pixels, sample.boxes, pool, seed=image_index)


def _sample_region_examples(image: _TrainingImage) -> _Examples:
    """Sample nodes. Relevance is normalized per object, so an object with few boxes is still preselected."""
    relevances = _compute_relevances(image.ground_truth_boxes, image.pool.boxes)
    relevance_fractions = relevances / (relevances.sum(axis=1, keepdims=True) + 0.1)
    features = compute_region_features(image.pool, image.pixels.shape).T
    return _subsample_examples(features, 100 * relevance_fractions, 120, image.seed)


def _sample_side_examples(region_scorer: TreeEnsemble, image: _TrainingImage) -> _Examples:
    """Sample about 20 matching boxes per object. The target of a side is its inward delta to the object."""
    preselection = preselect_boxes(region_scorer, image.pixels, image.pool, _MIN_SIDE)
    boxes = preselection.boxes
    ious = compute_iou_matrix(boxes, image.ground_truth_boxes)
    object_indices, is_matched = ious.argmax(axis=1), ious.max(axis=1) >= 0.5
    probabilities = is_matched * 20 / np.bincount(object_indices, is_matched).clip(min=1)[object_indices]
    sample_mask = np.random.default_rng(image.seed).random(len(boxes)) < probabilities
    offsets = image.ground_truth_boxes[object_indices] - boxes
    deltas = offsets * INWARD_SIGNS.T / compute_delta_scales(boxes).T
    side_features = preselection.compute_side_features(preselection.measure_boxes(boxes))
    features = side_features.T[sample_mask].reshape(-1, len(side_features))
    return _Examples(features, deltas[sample_mask].ravel(), np.ones(len(features)))


def _sample_box_examples(
    region_scorer: TreeEnsemble, side_regressor: TreeEnsemble, image: _TrainingImage
) -> _Examples:
    """Sample regressed and original boxes. The target is the relevance."""
    preselection = preselect_boxes(region_scorer, image.pixels, image.pool, _MIN_SIDE)
    boxes, feature_matrices, unique_indices = refine_boxes(side_regressor, preselection, _MIN_SIDE)
    features = np.hstack(feature_matrices).T[unique_indices]
    relevances = _compute_relevances(image.ground_truth_boxes, boxes[unique_indices])
    return _subsample_examples(features, relevances, 250, image.seed)


def _compute_relevances(ground_truth_boxes: FloatArray, boxes: Int32Array) -> Float64Array:
    """Compute the `(objects, boxes)` ranking relevance, a piecewise linear function of the IoU."""
    ious = compute_iou_matrix(ground_truth_boxes, boxes)
    return np.asarray(np.interp(ious, [0.4, 0.6, 0.8, 1], [0, 0.15, 0.55, 1]))


def _subsample_examples(
    features: Float32Array, targets: FloatArray, expected_count: int, seed: int
) -> _Examples:
    """Sample about `expected_count` boxes, with inverse-probability weights.

    `targets` is `(objects, boxes)`, and a box's target is its maximum over objects. Half of the boxes are
    sampled uniformly, and half in proportion to their targets, about equally many for each object.
    """
    importances = (targets / targets.sum(axis=1, keepdims=True).clip(min=1e-9)).sum(axis=0)
    probabilities = np.minimum(1, expected_count / 2 * (1 / len(features) + importances / _OBJECTS_PER_IMAGE))
    sample_mask = np.random.default_rng(seed).random(len(features)) < probabilities
    return _Examples(features[sample_mask], targets.max(axis=0)[sample_mask], 1 / probabilities[sample_mask])


def fit_trees(
    features: Float32Array, targets: FloatArray, weights: FloatArray, loss: str, tree_count: int
) -> TreeEnsemble:
    """Fit gradient-boosted regression trees.

    Parameters
    ----------
    features : (examples, features) float32 array
    targets, weights : (examples,) float array
    loss : str
        A loss of `HistGradientBoostingRegressor`. With "poisson", the trees predict the log of the mean.
    tree_count : int

    Returns
    -------
    TreeEnsemble
    """
    model = HistGradientBoostingRegressor(
        loss=loss,
        learning_rate=min(0.3, 30 / tree_count),
        max_iter=tree_count,
        max_depth=TREE_DEPTH,
        max_leaf_nodes=None,
        min_samples_leaf=min(200, 1 + len(features) // 500),
        l2_regularization=20,
        max_features=0.4,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    return export_trees(model.fit(features, targets, None if (weights == 1).all() else weights))


def export_trees(model: Any) -> TreeEnsemble:
    """Convert a fitted `HistGradientBoostingRegressor` to complete binary trees.

    This reads private attributes, since scikit-learn has no public interface to the trees.
    """
    array_shape = len(model._predictors), LEAF_COUNT
    feature_indices = np.zeros(array_shape, np.uint8)
    thresholds, leaf_values = np.zeros(array_shape, np.float32), np.zeros(array_shape, np.float32)
    for tree_index, (predictor,) in enumerate(model._predictors):
        nodes = predictor.nodes[:1]
        for _ in range(TREE_DEPTH):
            level_slice = slice(len(nodes), 2 * len(nodes))
            feature_indices[tree_index, level_slice] = nodes["feature_idx"]
            thresholds[tree_index, level_slice] = nodes["num_threshold"]
            children = predictor.nodes[np.column_stack([nodes["left"], nodes["right"]]).ravel()]
            # A leaf above the maximum depth is copied to both of its child positions.
            nodes = np.where(nodes["is_leaf"].repeat(2), nodes.repeat(2), children)
        leaf_values[tree_index] = nodes["value"]
    leaf_values[0] += model._baseline_prediction.item()
    return TreeEnsemble(feature_indices, thresholds, leaf_values)


def main() -> None:
    """Select the hierarchies on every fifth image, then fit the models on all images."""
    parser = argparse.ArgumentParser(description="Train the ranker of the ranked proposal mode.")
    parser.add_argument("dataset", help="VOC-style dataset whose images are at most about 500 pixels a side")
    parser.add_argument("--split", default="train", help="dataset split to train on (default: train)")
    parser.add_argument("--output", "-o", required=True, help="path of the .npz file to write")
    parser.add_argument("--jobs", type=int, help="number of workers (default: all cores)")
    args = parser.parse_args()
    samples = load_dataset(args.dataset, args.split).samples
    with Workers(args.jobs, progress=True) as workers, atomic_write(args.output) as temporary_path:
        candidates = sample_candidates(8, seed=0)
        groupings = select_groupings(samples[::5], candidates, _POOL_BUDGET_MILLISECONDS, workers)
        train_ranker(samples, Strategy(groupings, min_side=_MIN_SIDE), workers).save(temporary_path)
