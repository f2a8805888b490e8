"""Proposal recall as a function of the proposal budget (the number of boxes per image).

Recall and mean average best overlap (MABO) follow the selective search papers. Difficult objects are
excluded, and each object takes its maximum IoU over all boxes. The fraction with an IoU of at least 0.5
(recall) and the mean IoU (ABO) are computed per class, then averaged.

Average recall follows Hosang, Benenson, Dollár and Schiele (2016). All objects are pooled and matched to
boxes one-to-one, and the result is twice the area under the recall curve from IoU 0.5 to 1.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..datasets.samples import Problem, Sample
from ..imaging.boxes import compute_iou_matrix
from ..runtime.arrays import Array, BoolArray, FloatArray, IntArray, StrArray
from ..runtime.errors import SeldetError
from .matching import MATCH_IOU

PROPOSAL_BUDGETS = (1, 3, 10, 30, 100, 200, 300, 500, 1000, 2000, 5000, 10000)

type Coverage = dict[str, Array]  # a dict of arrays, so that it can be cached


def compute_coverage(
    object_boxes: ArrayLike, proposal_boxes: ArrayLike, budgets: Sequence[int] = PROPOSAL_BUDGETS
) -> Coverage:
    """Apply `compute_coverage_from_ious` to one image's (M, 4) objects and (N, 4) ranked proposals."""
    return compute_coverage_from_ious(compute_iou_matrix(object_boxes, proposal_boxes), budgets)


def compute_coverage_from_ious(ious: FloatArray, budgets: Sequence[int] = PROPOSAL_BUDGETS) -> Coverage:
    """Reduce one image's IoU matrix to the statistics that `Recall` needs.

    Parameters
    ----------
    ious : (M, N) ndarray of float
        IoU of each object with each proposal. Proposals are in rank order.
    budgets : sequence of int
        B proposal counts to evaluate.

    Returns
    -------
    dict of str to ndarray
        `max_ious`, `matched_ious` and `required_counts`, as in `Recall`, and the scalar `proposal_count`.
    """
    proposal_count = ious.shape[1]
    cutoffs = np.minimum([*budgets, proposal_count], proposal_count)
    cumulative_max_ious = np.maximum.accumulate(np.pad(ious, ((0, 0), (1, 0))), axis=1)
    is_recalled = cumulative_max_ious >= MATCH_IOU
    matched_ious = {cutoff: _match_one_to_one(ious[:, :cutoff]) for cutoff in set(cutoffs.tolist())}
    return {
        "max_ious": cumulative_max_ious[:, cutoffs],
        "matched_ious": np.column_stack([matched_ious[cutoff] for cutoff in cutoffs.tolist()]),
        "required_counts": np.where(is_recalled[:, -1], is_recalled.argmax(axis=1), np.inf),
        "proposal_count": np.array(proposal_count),
    }


def _match_one_to_one(ious: FloatArray) -> FloatArray:
    """Match greedily in descending IoU order, and return each object's IoU.

    An IoU below `MATCH_IOU` adds nothing to average recall, so it is returned as 0.
    """
    object_indices, box_indices = np.nonzero(ious >= MATCH_IOU)
    order = np.argsort(-ious[object_indices, box_indices], kind="stable")
    matched_ious, matched_box_indices = np.zeros(len(ious)), set()
    for object_index, box_index in zip(
        object_indices[order].tolist(), box_indices[order].tolist(), strict=True
    ):
        if not matched_ious[object_index] and box_index not in matched_box_indices:
            matched_ious[object_index] = ious[object_index, box_index]
            matched_box_indices.add(box_index)
    return matched_ious


@dataclass(frozen=True, eq=False)
class Recall:
    """Proposal metrics for M ground-truth objects.

    The metric methods are named after the keys of `seldet evaluate --json`. Their `max_boxes` is one of
    `budgets`, or None for all proposals; `mean_boxes`, `class_recall` and `recall` accept any count.

    Attributes
    ----------
    budgets : tuple of int
        The B evaluated proposal counts.
    labels : (M,) ndarray of str
    is_difficult : (M,) ndarray of bool
    max_ious : (M, B + 1) ndarray of float
        Maximum IoU within each budget. The last column is for all proposals.
    matched_ious : (M, B + 1) ndarray of float
        The same after one-to-one matching; 0 for an unmatched object.
    required_counts : (M,) ndarray of float
        Minimum number of proposals that recalls the object; infinite if no proposal does.
    proposal_counts : ndarray of int
        Number of proposals of each image.
    problems : tuple of Problem
        Warnings about the input.
    """

    budgets: tuple[int, ...]
    labels: StrArray
    is_difficult: BoolArray
    max_ious: FloatArray
    matched_ious: FloatArray
    required_counts: FloatArray
    proposal_counts: IntArray
    problems: tuple[Problem, ...] = ()

    @classmethod
    def from_coverages(
        cls,
        samples: Sequence[Sample],
        coverages: Iterable[Coverage],
        budgets: Sequence[int] = PROPOSAL_BUDGETS,
    ) -> Self:
        """Concatenate one result of `compute_coverage` per sample."""
        coverages = list(coverages)
        if len(coverages) != len(samples):
            raise SeldetError(
                f"expected one set of proposals per sample ({len(samples)}), got {len(coverages)}"
            )
        if all(sample.difficult.all() for sample in samples):
            raise SeldetError(f"the {len(samples)} images have no non-difficult ground-truth objects")
        return cls(
            tuple(budgets),
            labels=np.concatenate([sample.labels for sample in samples]),
            is_difficult=np.concatenate([sample.difficult for sample in samples]),
            max_ious=np.concatenate([coverage["max_ious"] for coverage in coverages]),
            matched_ious=np.concatenate([coverage["matched_ious"] for coverage in coverages]),
            required_counts=np.concatenate([coverage["required_counts"] for coverage in coverages]),
            proposal_counts=np.array([coverage["proposal_count"] for coverage in coverages]),
        )

    def mean_boxes(self, max_boxes: int | None = None) -> float:
        """Return the mean number of proposals per image, after truncation to `max_boxes`."""
        proposal_counts = self.proposal_counts
        return float(
            np.mean(proposal_counts if max_boxes is None else np.minimum(proposal_counts, max_boxes))
        )

    def class_recall(self, max_boxes: int | None = None) -> dict[str, float]:
        """Return the fraction of each class's objects that have a proposal with an IoU of at least 0.5."""
        budget = self.proposal_counts.max() if max_boxes is None else max_boxes
        return self._average_per_class(self.required_counts <= budget)

    def class_abo(self, max_boxes: int | None = None) -> dict[str, float]:
        """Return each class's average best overlap (ABO): the mean of its objects' maximum IoU."""
        return self._average_per_class(self.max_ious[:, self._get_budget_index(max_boxes)])

    def recall(self, max_boxes: int | None = None) -> float:
        """Return the mean of `class_recall`."""
        return float(np.mean(list(self.class_recall(max_boxes).values())))

    def mabo(self, max_boxes: int | None = None) -> float:
        """Return the mean of `class_abo`."""
        return float(np.mean(list(self.class_abo(max_boxes).values())))

    def average_recall(self, max_boxes: int | None = None) -> float:
        """Return twice the area under the recall curve from IoU 0.5 to 1: `2 × mean(max(IoU − 0.5, 0))`."""
        ious = self.matched_ious[:, self._get_budget_index(max_boxes)]
        return float(2 * np.maximum(ious - MATCH_IOU, 0).mean())

    def find_min_budget(self, target_recall: float) -> int | None:
        """Return the minimum number of boxes per image that reaches `target_recall`, or None."""
        budgets = range(int(self.proposal_counts.max()) + 1)
        min_budget = bisect_left(budgets, target_recall, key=self.recall)
        return min_budget if min_budget in budgets else None

    def to_rows(self) -> list[dict[str, Any]]:
        """Return the metrics at each budget that excludes a proposal, then for all (`max_boxes` None)."""
        budgets = [budget for budget in self.budgets if budget < self.proposal_counts.max()]
        return [
            {
                "max_boxes": max_boxes,
                "mean_boxes": self.mean_boxes(max_boxes),
                "recall": self.recall(max_boxes),
                "mabo": self.mabo(max_boxes),
                "average_recall": self.average_recall(max_boxes),
            }
            for max_boxes in [*budgets, None]
        ]

    def _get_budget_index(self, max_boxes: int | None) -> int:
        if max_boxes is None:
            return -1
        if max_boxes not in self.budgets:
            raise SeldetError(f"max_boxes must be None or one of {self.budgets}, got {max_boxes}")
        return self.budgets.index(max_boxes)

    def _average_per_class(self, object_values: Array) -> dict[str, float]:
        class_names, class_indices = np.unique(self.labels[~self.is_difficult], return_inverse=True)
        means = np.bincount(class_indices, object_values[~self.is_difficult]) / np.bincount(class_indices)
        return dict(zip(class_names.tolist(), means.tolist(), strict=True))


def evaluate_proposals(
    samples: Sequence[Sample], proposals: Iterable[ArrayLike], budgets: Sequence[int] = PROPOSAL_BUDGETS
) -> Recall:
    """Compute recall, MABO and average recall of proposals.

    Parameters
    ----------
    samples : sequence of Sample
        The ground truth.
    proposals : iterable of (N, 4) array_like of float
        The boxes of each sample, in rank order. Consumed lazily, one image at a time.
    budgets : sequence of int
        Proposal counts at which MABO and average recall are evaluated.

    Returns
    -------
    Recall
    """
    coverages = (
        compute_coverage(sample.boxes, boxes, budgets)
        for sample, boxes in zip(samples, proposals, strict=True)
    )
    return Recall.from_coverages(samples, coverages, budgets)
