"""RoI pooling against directly computed means."""

import numpy as np
import pytest
from seldet.features.image_context import ImageContext
from seldet.features.network import pooling
from seldet.features.network.patches import PatchMap

# Random embeddings for 12 × 16 patches of 10 pixels. The extractor only divides them by 64.
EMBEDDINGS = np.random.default_rng(0).integers(-127, 128, (12, 16, 384)).astype(np.int8)
EXTRACTOR = pooling.PatchExtractor(10, np.zeros(384, np.float32), np.eye(384, dtype=np.float32) / 64)


def extract_features(monkeypatch, embeddings, box):
    patch_map = PatchMap(embeddings, np.float32(1), np.float32(0))
    monkeypatch.setattr(pooling, "get_patch_map", lambda image_context, patch_size: patch_map)
    feature_maps = EXTRACTOR.compute_feature_maps(ImageContext(None, (120, 160)))
    return EXTRACTOR.extract_features(feature_maps, np.array([box], float))


@pytest.mark.parametrize("box", [(40, 20, 100, 100), (0, 0, 160, 120), (135, 55, 155, 75)])
def test_cell_features_match_zero_padded_means(monkeypatch, box):
    components = (EMBEDDINGS[..., :96] / 64).repeat(10, 0).repeat(10, 1)
    padded_components = np.pad(components, [(100, 100), (100, 100), (0, 0)])
    xs, ys = (
        np.rint(100 + box[axis] + pooling.CELL_EDGES * (box[axis + 2] - box[axis])).astype(int)
        for axis in (0, 1)
    )
    expected = [
        padded_components[ys[i] : ys[i + 1], xs[j] : xs[j + 1]].mean((0, 1)) for i, j in np.ndindex(6, 6)
    ]
    features = extract_features(monkeypatch, EMBEDDINGS, box)
    np.testing.assert_allclose(features[0, : pooling.CENTRE_OFFSET], np.ravel(expected), atol=1e-3)


def test_flip_features_matches_flipped_patch_map(monkeypatch):
    features = extract_features(monkeypatch, EMBEDDINGS, (10, 20, 73, 99))
    pooling.flip_features(features)
    expected = extract_features(monkeypatch, EMBEDDINGS[:, ::-1], (87, 20, 150, 99))
    np.testing.assert_allclose(features, expected, atol=1e-3)
