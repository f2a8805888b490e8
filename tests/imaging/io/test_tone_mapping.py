import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from seldet.imaging import as_image, read_image
from seldet.imaging.io.images import read_image_shape
from skimage import data

RGB_IMAGE = np.ascontiguousarray(data.astronaut()[:360:3, :480:3])
GREY_IMAGE = RGB_IMAGE[..., 1]
NOISE = np.random.default_rng(0).normal(size=GREY_IMAGE.shape)


@pytest.mark.parametrize("scene", [GREY_IMAGE, RGB_IMAGE], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("suffix", "dtype", "gain", "offset"),
    [
        *(
            (suffix, "u2", gain, offset)
            for suffix in ("png", "pnm", "tif")
            for gain, offset in [(1, 7700), (16, 0), (250, 9)]
        ),
        ("tif", "i1", 1, -128),
        ("tif", "i2", 8, -1024),
        ("tif", ">u2", 4, 300),
        ("tif", "i4", 1, -2e9),
        ("tif", "u4", 1, 2**31 - 100),
        ("tif", "f2", 1 / 255, 0),
        ("tif", "f4", 0.01, 293),
        ("tif", "f8", 1e-12, -1e-10),
    ],
)
def test_tone_mapping_recovers_scene_at_any_gain_and_offset(
    tmp_path, assert_matches_scene, scene, suffix, dtype, gain, offset
):
    raw_pixels, path = (scene * float(gain) + offset).astype(dtype), tmp_path / f"image.{suffix}"
    if suffix == "tif":
        tifffile.imwrite(
            path, raw_pixels, photometric="rgb" if scene is RGB_IMAGE else None, compression="lzw"
        )
    else:
        cv2.imwrite(str(path), raw_pixels[..., ::-1] if scene is RGB_IMAGE else raw_pixels)
    assert_matches_scene(read_image(path), scene)
    assert (as_image(raw_pixels) == read_image(path)).all() and read_image_shape(path) == GREY_IMAGE.shape


@pytest.mark.parametrize("values", [RGB_IMAGE / 255, RGB_IMAGE.astype(int), RGB_IMAGE * np.uint16(257)])
def test_8_bit_values_in_wider_dtype_round_trip(values):
    assert (as_image(values) == RGB_IMAGE).all()


@pytest.mark.parametrize("outlier_value", [0, 65535, -9999, np.nan, np.inf, -3.4e38, -1.7e308])
@pytest.mark.parametrize(
    "region", [np.s_[::9, ::7], np.s_[:, 50], np.s_[:, :100]], ids=["points", "line", "border"]
)
def test_hot_pixels_and_no_data_do_not_reduce_contrast(assert_matches_scene, outlier_value, region):
    raw_pixels, valid_mask = GREY_IMAGE + 7700.0, np.ones(GREY_IMAGE.shape, bool)
    raw_pixels[region], valid_mask[region] = outlier_value, False
    assert_matches_scene(as_image(raw_pixels), GREY_IMAGE, valid_mask)


def test_small_highlight_and_scene_both_retain_contrast(assert_matches_scene):
    raw_pixels = GREY_IMAGE + np.uint16(7700)
    raw_pixels[:10, :10] = np.linspace(30000, 60000, 10)
    image = as_image(raw_pixels)
    assert_matches_scene(image, GREY_IMAGE, np.s_[10:], min_contrast_ratio=0.3)
    assert image[5, 8, 0] > image[5, 1, 0] + 30


@pytest.mark.parametrize("noise_std", [0, 0.3, 2, 50])
def test_noise_is_not_amplified_and_small_object_has_high_contrast(noise_std):
    raw_pixels = np.round(7700 + noise_std * NOISE).astype(np.uint16)
    assert as_image(raw_pixels).std() < 4
    raw_pixels[50:56, 50:56] += np.uint16(20 + 30 * noise_std + noise_std * NOISE[:6, :6])
    image = as_image(raw_pixels)[..., 0]
    assert image[50:56, 50:56].mean() > image.mean() + 100


@given(
    hnp.arrays(
        st.sampled_from(["?", "i2", "u2", "i8", "f4", "f8"]),
        hnp.array_shapes(min_dims=2, max_dims=3, max_side=4),
    )
)
@pytest.mark.filterwarnings("error")
def test_tone_mapping_is_monotonic_for_any_real_array(values):
    image = as_image(values)
    assert image.shape == (*values.shape[:2], 3) and image.dtype == np.uint8 and image.flags.c_contiguous
    if values.ndim == 2:
        valid_mask = ~np.isnan(values)
        assert (np.diff(image[valid_mask, 0][np.argsort(values[valid_mask])].astype(int)) >= 0).all()
