import numpy as np
import pytest
from seldet import SeldetError
from seldet.features import dense_descriptors

# Even values up to 100 can be halved, doubled and offset without rounding or overflow.
NOISE_IMAGE = 2 * np.random.default_rng(0).integers(0, 51, (37, 45, 3), dtype=np.uint8)


def compute_reference_sift(channel, stride, cell_size):
    padded_channel = np.pad(channel.astype(float), 1, mode="edge")
    dx, dy = (
        (padded_channel[1:-1, 2:] - padded_channel[1:-1, :-2]) / 2,
        (padded_channel[2:, 1:-1] - padded_channel[:-2, 1:-1]) / 2,
    )
    bin_offsets = np.arctan2(dy, dx)[..., None] / (np.pi / 4) - np.arange(8)
    votes = np.hypot(dx, dy)[..., None] * np.maximum(0, 1 - np.abs((bin_offsets + 4) % 8 - 4))

    def compute_spatial_weights(length):
        cell_offsets = (stride - 3 * cell_size) // 2 + cell_size * np.arange(4)
        centres = np.arange(0, length, stride)[:, None] + cell_offsets
        return np.maximum(0, 1 - np.abs(np.arange(length) - centres[..., None]) / cell_size)

    y_weights, x_weights = map(compute_spatial_weights, channel.shape)
    histograms = np.einsum("riy,cjx,yxd->rcijd", y_weights, x_weights, votes, optimize=True)
    descriptors = histograms.reshape(*histograms.shape[:2], 128)
    descriptors = np.minimum(descriptors / np.linalg.norm(descriptors, axis=2, keepdims=True), 0.2)
    return descriptors / np.linalg.norm(descriptors, axis=2, keepdims=True)


@pytest.mark.parametrize(("stride", "cell_size"), [(1, 4), (2, 4), (3, 4), (4, 2), (2, 3), (8, 4), (9, 1)])
def test_sift_matches_reference_implementation(stride, cell_size):
    image = NOISE_IMAGE[:36, :45] if stride == 9 else NOISE_IMAGE
    actual = dense_descriptors(image, "rgb", stride=stride, cell=cell_size, blur=0)
    expected = np.dstack([compute_reference_sift(image[..., index], stride, cell_size) for index in range(3)])
    np.testing.assert_allclose(actual, expected, atol=3e-3)


def test_root_sift_is_square_root_of_l1_normalized_sift():
    descriptors = dense_descriptors(NOISE_IMAGE)
    expected = np.sqrt(descriptors / descriptors.sum(axis=2, keepdims=True))
    np.testing.assert_allclose(dense_descriptors(NOISE_IMAGE, root=True), expected, atol=1e-5)


@pytest.mark.parametrize("descriptor", ["sift", "opponent", "rgb"])
def test_sift_is_invariant_to_affine_intensity_change(descriptor):
    image = NOISE_IMAGE[::2, ::2].repeat(2, 0).repeat(2, 1)
    np.testing.assert_allclose(
        dense_descriptors(image * 2 + 30, descriptor), dense_descriptors(image, descriptor), atol=1e-3
    )


def test_rgb_sift_but_not_opponent_sift_is_invariant_to_illuminant_colour():
    tinted_image = (NOISE_IMAGE * [2, 1, 1.5] + [5, 90, 40]).astype(np.uint8)
    np.testing.assert_allclose(
        dense_descriptors(tinted_image, "rgb"), dense_descriptors(NOISE_IMAGE, "rgb"), atol=1e-3
    )
    difference = dense_descriptors(tinted_image, "opponent") - dense_descriptors(NOISE_IMAGE, "opponent")
    assert np.abs(difference).max() > 0.05


def test_greyscale_image_has_zero_chroma_planes():
    greyscale_image = NOISE_IMAGE[..., [0, 0, 0]]
    descriptors = dense_descriptors(greyscale_image, "opponent")
    assert descriptors[..., :256].max() < 1e-4
    np.testing.assert_array_equal(descriptors[..., 256:], dense_descriptors(greyscale_image))


def test_uniform_image_has_zero_descriptors():
    assert dense_descriptors(np.full((9, 9, 3), 77, np.uint8)).max() < 1e-4


def test_pure_red_votes_for_one_rgb_cube_corner():
    red_image = np.full((40, 40, 3), (255, 0, 0), np.uint8)
    histograms = dense_descriptors(red_image, "colour")[10, 10].reshape(16, 8)
    np.testing.assert_allclose(histograms, np.tile([0, 0.25, 0, 0, 0, 0, 0, 0], (16, 1)), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1)])
def test_degenerate_image_shapes_are_supported(shape):
    assert dense_descriptors(np.zeros((*shape, 3), np.uint8), stride=1).shape == (*shape, 128)


def test_unknown_descriptor_raises_error():
    with pytest.raises(SeldetError, match="surf"):
        dense_descriptors(NOISE_IMAGE, "surf")
