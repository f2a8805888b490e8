import numpy as np
from seldet.proposals import Grouping, Similarity
from seldet.training.ranker.pool_selection import _run_greedy_selection


def test_greedy_selection_maximizes_gain_within_budget():
    candidates = [Grouping(colour_space, 30, Similarity(size=1), 2) for colour_space in ("lab", "hsv", "rgb")]
    best_ious = np.array([[0.9, 0.85, 0.1], [0.9, 0.85, 0.1], [0.1, 0.1, 0.7]])
    selections = [
        _run_greedy_selection(candidates, best_ious, np.full(3, 100), budget_milliseconds)
        for budget_milliseconds in (3, 100)
    ]
    assert selections == [(candidates[0],), (candidates[0], candidates[2])]
