import colorsys

import numpy as np
import pytest
from seldet import SeldetError
from seldet.imaging.colour import COLOUR_SPACES, convert_colour
from skimage.color import rgb2lab

IMAGE = np.random.default_rng(0).integers(5, 60, (12, 9, 3), np.uint8) * np.uint8(2)


def compute_max_error(actual, expected):
    return np.abs(actual.astype(float) - expected).max()


@pytest.mark.parametrize("colour_space", COLOUR_SPACES)
@pytest.mark.parametrize("image", [IMAGE, np.zeros((1, 1, 3), np.uint8), np.full((1, 5, 3), 255, np.uint8)])
def test_output_dtype_and_shape(colour_space, image):
    planes = convert_colour(image, colour_space)
    assert planes.dtype == np.uint8
    assert planes.shape == (1 if colour_space in ("hue", "intensity") else 3, *image.shape[:2])


def test_lab_and_hsv_match_reference_implementations():
    lab = rgb2lab(IMAGE).transpose(2, 0, 1)
    assert compute_max_error(convert_colour(IMAGE, "lab"), np.stack([lab[0] * 2.55, *(lab[1:] + 128)])) < 2.5
    hsv = np.array([colorsys.rgb_to_hsv(*pixel / 255) for pixel in IMAGE.reshape(-1, 3)]).T * 255
    assert compute_max_error(convert_colour(IMAGE, "hsv").reshape(3, -1), hsv) < 2


@pytest.mark.parametrize(
    ("colour_space", "channel_count", "is_shadow_invariant", "is_highlight_invariant"),
    [
        ("rgb", 3, False, False),
        ("opponent", 2, False, True),
        ("normalised_rgb", 3, True, False),
        ("rgi", 2, True, False),
        ("hue", 1, True, True),
    ],
)
def test_illumination_invariance(colour_space, channel_count, is_shadow_invariant, is_highlight_invariant):
    def is_invariant(relit_image):
        planes = convert_colour(np.concatenate([IMAGE, relit_image]), colour_space)[:channel_count]
        return compute_max_error(*np.split(planes, 2, axis=1)) <= 1

    assert is_invariant(IMAGE // 2) == is_shadow_invariant
    assert is_invariant(IMAGE + 100) == is_highlight_invariant


def test_unknown_colour_space_raises():
    with pytest.raises(SeldetError, match=r"'yuv'.*hsv"):
        convert_colour(IMAGE, "yuv")
