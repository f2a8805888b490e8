import numpy as np
from seldet.proposals import STRATEGIES
from seldet.proposals.pool import RegionPool, build_hierarchies
from seldet.proposals.ranked.appearance_features import (
    MAP_COUNT,
    IntegralImage,
    _compute_score_maps,
    _integrate_channels,
)


def test_score_maps_match_weighted_mask_sums(image_patch):
    hierarchies = build_hierarchies(image_patch, STRATEGIES["fast"])[:2]
    pool = RegionPool.from_hierarchies(hierarchies, image_patch.shape)
    scores = np.random.default_rng(0).random(len(pool.boxes))
    expected_maps = np.zeros((2, *image_patch.shape[:2]))
    for hierarchy_index, node, score in zip(pool.hierarchy_indices, pool.node_indices, scores, strict=True):
        expected_maps[hierarchy_index] += score * hierarchies[hierarchy_index].compute_mask(node)
    ((score_map, dx, dy),) = _compute_score_maps(pool, scores[None].astype(np.float32), image_patch.shape[:2])
    np.testing.assert_allclose(score_map, expected_maps.sum(axis=0), atol=1e-4)
    np.testing.assert_allclose(dx[:, 1:], np.abs(np.diff(expected_maps, axis=2)).sum(axis=0), atol=1e-4)
    np.testing.assert_allclose(dy[1:], np.abs(np.diff(expected_maps, axis=1)).sum(axis=0), atol=1e-4)


def test_strip_features_match_numpy(make_random_boxes):
    rng = np.random.default_rng(0)
    feature_maps = rng.integers(0, 256, (50, 50, 2 * MAP_COUNT), np.uint8)
    colour_indices = rng.integers(0, 16, (50, 50), np.uint8)
    sums = np.zeros((51, 51, 32), np.int32)
    _integrate_channels(feature_maps, colour_indices, np.eye(16, dtype=np.int32), sums)
    channels = np.dstack([feature_maps, np.eye(16)[colour_indices]])

    def compute_means(box):
        x0, y0, x1, y1 = np.clip(box, 0, 50)
        return channels[y0:y1, x0:x1].sum(axis=(0, 1)) / max(1, (x1 - x0) * (y1 - y0))

    boxes = np.vstack([make_random_boxes(20, 50)[0], np.array([[0, 0, 50, 50]], np.int32)])
    features = IntegralImage(sums, (50, 50)).extract_features(boxes)
    side_features = np.vstack([features.strip_contrasts, features.colour_similarities]).T
    for box, map_means, box_side_features in zip(boxes, features.map_means.T, side_features, strict=True):
        box_means = compute_means(box)
        np.testing.assert_allclose(map_means, box_means[:12], atol=1e-3)
        for side, actual in enumerate(box_side_features):
            axis, extent = side % 2, box[side % 2 + 2] - box[side % 2]
            near_distance = max(1, int(0.08 * extent + 0.5))
            far_distance = max(near_distance + 1, int(0.25 * extent + 0.5))
            offsets = np.array([-far_distance, -near_distance, 0, near_distance, far_distance])
            boundaries = box[side] + offsets * (1 if side < 2 else -1)
            strips = np.tile(box, (4, 1))
            strips[:, [axis, axis + 2]] = np.sort([boundaries[:-1], boundaries[1:]], axis=0).T
            strip_means = np.array([compute_means(strip) for strip in strips])
            mean_pairs = [(means, box_means) for means in strip_means]
            mean_pairs += [(strip_means[0], strip_means[3]), (strip_means[1], strip_means[2])]
            contrasts = (strip_means - box_means)[:, axis * MAP_COUNT : (axis + 1) * MAP_COUNT].ravel()
            similarities = [np.minimum(*pair)[16:].sum() for pair in mean_pairs]
            np.testing.assert_allclose(actual, [*contrasts, *similarities], atol=1e-3)
