"""Selecting the hierarchies that give the ranked mode the best region pool within a time budget.

Hundreds of candidate groupings are evaluated on a subset of the training images. They are then selected
greedily, by their gain in the objects' best IoU relative to their marginal cost, which excludes the
computation that they share with the groupings already selected.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...datasets import Sample
from ...imaging.boxes import compute_iou_matrix
from ...proposals import Grouping, Similarity, Strategy
from ...proposals.pool import build_hierarchies
from ...proposals.rescaling import rescale_integer_boxes
from ...runtime.arrays import Float64Array
from ...runtime.parallel.workers import Workers

_COLOUR_SPACES = ("lab", "hsv", "opponent", "rgi", "rgb", "normalised_rgb")
_THRESHOLDS_BY_DOWNSCALE_FACTOR = {1: (40, 100), 1.5: (25, 60), 2: (15, 30, 60), 3: (12, 30)}
_BASE_WEIGHTS = np.array([1, 1.6, 0.8, 1, 0.6, 0.45, 1.6])

# Profiled milliseconds on a 500×375 image. Constants make the selection independent of the machine.
_GRAPH_COST, _SEGMENTATION_COST, _CALL_COST, _NODE_COST = 3.6, 4.3, 0.15, 0.0012


def sample_candidates(count_per_segmentation: int, seed: int) -> list[Grouping]:
    """Sample groupings with log-normal similarity weights, of which up to two are set to 0.

    Parameters
    ----------
    count_per_segmentation : int
        Number of groupings for each combination of colour space, downscale factor and threshold.
    seed : int

    Returns
    -------
    list of Grouping
    """
    rng = np.random.default_rng(seed)
    candidates = []
    for colour_space in _COLOUR_SPACES:
        for downscale_factor, thresholds in _THRESHOLDS_BY_DOWNSCALE_FACTOR.items():
            for k in thresholds * count_per_segmentation:
                weights = _BASE_WEIGHTS * rng.lognormal(0, 0.7, len(_BASE_WEIGHTS))
                weights[rng.choice(len(weights), rng.integers(3), replace=False)] = 0
                similarity = Similarity(*weights.round(2).tolist())
                candidates.append(Grouping(colour_space, k, similarity, downscale_factor))
    return candidates


def select_groupings(
    samples: Sequence[Sample], candidates: Sequence[Grouping], budget_milliseconds: float, workers: Workers
) -> tuple[Grouping, ...]:
    """Select the groupings that best cover the ground truth within a time budget.

    Parameters
    ----------
    samples : sequence of Sample
        Images on which the candidates are evaluated.
    candidates : sequence of Grouping
    budget_milliseconds : float
        Maximum estimated time per image.
    workers : Workers

    Returns
    -------
    tuple of Grouping
        In selection order.
    """
    evaluate_sample = partial(_evaluate_candidates, Strategy(tuple(candidates)))
    evaluations = list(workers.map(evaluate_sample, samples, "evaluating groupings"))
    best_ious = np.concatenate([ious for ious, _ in evaluations])
    mean_node_counts = np.mean([node_counts for _, node_counts in evaluations], axis=0)
    return _run_greedy_selection(candidates, best_ious, mean_node_counts, budget_milliseconds)


def _evaluate_candidates(strategy: Strategy, sample: Sample) -> tuple[Float64Array, list[int]]:
    """Return the `(objects, hierarchies)` best IoUs, and the node count of each hierarchy."""
    image = sample.read()
    hierarchies = build_hierarchies(image, strategy)
    best_ious = []
    for hierarchy in hierarchies:
        boxes = rescale_integer_boxes(hierarchy.boxes, hierarchy.labels.shape, image.shape)
        best_ious.append(compute_iou_matrix(sample.boxes, boxes).max(axis=1))
    return np.column_stack(best_ious), [len(hierarchy) for hierarchy in hierarchies]


def _run_greedy_selection(
    candidates: Sequence[Grouping],
    best_ious: Float64Array,
    node_counts: Float64Array,
    budget_milliseconds: float,
) -> tuple[Grouping, ...]:
    # Utility rises fastest while an object is first being covered, and more slowly as its IoU approaches 1.
    utilities = np.interp(best_ious, [0.4, 0.55, 1], [0, 0.35, 1])
    current_utilities = np.zeros((len(utilities), 1))
    selected_groupings: list[Grouping] = []
    while True:
        costs = np.array([_compute_marginal_cost(candidate, selected_groupings) for candidate in candidates])
        costs += _NODE_COST * node_counts
        gains = np.maximum(utilities - current_utilities, 0).mean(axis=0) * (costs <= budget_milliseconds)
        if not gains.any():
            return tuple(selected_groupings)
        # The square root keeps many cheap, weak groupings from displacing an expensive one whose computation
        # later groupings can share.
        best_index = int(np.argmax(gains / np.sqrt(costs)))
        selected_groupings.append(candidates[best_index])
        current_utilities = np.maximum(current_utilities, utilities[:, [best_index]])
        budget_milliseconds -= costs[best_index]


def _compute_marginal_cost(candidate: Grouping, selected_groupings: Sequence[Grouping]) -> float:
    """Estimate the milliseconds that `candidate` adds, excluding its cost per node."""
    graph_key = candidate.colour_space, candidate.shrink
    thresholds = [
        grouping.k for grouping in selected_groupings if (grouping.colour_space, grouping.shrink) == graph_key
    ]
    step_costs = [(_GRAPH_COST, bool(thresholds)), (_SEGMENTATION_COST, candidate.k in thresholds)]
    return _CALL_COST + sum(
        cost / candidate.shrink**2 + _CALL_COST for cost, is_shared in step_costs if not is_shared
    )
