import numpy as np
from seldet.features.network import patches


class FakeBackbone:
    """Embeds each patch as the red value of its first pixel."""

    def compute_embeddings(self, window):
        assert max(window.shape) <= 37 * 14
        return window[::14, ::14, :1].repeat(384, axis=2).astype(np.float32)


def test_windowed_inference_bounds_window_size_and_preserves_patch_positions(monkeypatch):
    monkeypatch.setattr(patches, "get_backbone", FakeBackbone)
    image = np.random.default_rng(0).integers(0, 256, (75 * 14, 101 * 14, 3), np.uint8)
    embeddings = patches.compute_patch_map(image, 14, jobs=2).dequantize_embeddings()
    np.testing.assert_allclose(embeddings[..., 5], image[::14, ::14, 0], atol=0.51)
