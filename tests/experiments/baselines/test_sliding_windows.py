import numpy as np
from seldet.experiments.baselines.sliding_windows import generate_sliding_windows
from seldet.imaging.boxes import compute_iou_matrix


def test_default_grid_recalls_all_boxes_in_its_size_range():
    rng = np.random.default_rng(0)
    sizes = rng.uniform(45, 240, (300, 1)) * rng.uniform(1, 1.5, (300, 2))
    origins = rng.random((300, 2)) * ([500, 375] - sizes)
    ious = compute_iou_matrix(np.hstack([origins, origins + sizes]), generate_sliding_windows((375, 500)))
    assert ious.max(axis=1).min() > 0.5
