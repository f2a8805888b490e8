import numpy as np
import pytest


@pytest.fixture(scope="session")
def make_random_boxes():
    """A factory of up to `box_count` unique boxes with scores, in a square image."""

    def make_boxes(box_count, image_side, seed=0):
        rng = np.random.default_rng(seed)
        origins = rng.integers(0, image_side // 2, (box_count, 2))
        boxes = np.hstack([origins, origins + rng.integers(2, image_side // 2 + 1, (box_count, 2))])
        boxes = np.unique(boxes, axis=0).astype(np.int32)
        return boxes, rng.uniform(0.01, 1, len(boxes)).astype(np.float32)

    return make_boxes
