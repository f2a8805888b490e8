"""The backbone against the upstream implementation, and its loading errors."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from seldet import SeldetError
from seldet.features.network.backbone import Backbone, get_backbone, resolve_weights_path
from skimage import data

REFERENCE_EMBEDDINGS = np.load(Path(__file__).with_name("dinov2-reference.npy"))
IMAGE = data.astronaut()[:336, :448]


def sample_embeddings(backbone):
    """Return the embeddings of the patches that the reference file holds."""
    return backbone.compute_embeddings(IMAGE).reshape(-1, 384)[::19]


@pytest.mark.usefixtures("backbone")
def test_float_embeddings_match_upstream():
    float_backbone = Backbone(resolve_weights_path(os.environ.get("SELDET_BACKBONE")), quantized=False)
    np.testing.assert_allclose(sample_embeddings(float_backbone), REFERENCE_EMBEDDINGS, atol=2e-3)


def test_quantized_embeddings_have_high_cosine_similarity_to_upstream(backbone):
    embeddings = sample_embeddings(backbone)
    norm_products = np.linalg.norm(embeddings, axis=1) * np.linalg.norm(REFERENCE_EMBEDDINGS, axis=1)
    similarities = (embeddings * REFERENCE_EMBEDDINGS).sum(axis=1) / norm_products
    assert similarities.mean() > 0.98


def test_missing_or_mismatched_weights_raise_error(tmp_path, monkeypatch):
    monkeypatch.setenv("SELDET_BACKBONE", str(tmp_path))
    with pytest.raises(SeldetError, match=r"model\.safetensors: No such file"):
        get_backbone()
    (tmp_path / "model.safetensors").write_bytes(b"other")
    with pytest.raises(SeldetError, match="checksum mismatch; the weights of facebook/dinov2-small"):
        get_backbone()


def test_missing_dependency_error_includes_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("SELDET_BACKBONE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(SeldetError, match=r'requires onnxruntime; .*pip install "\.\[deep\]"$'):
        get_backbone()
