import io

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from seldet import SeldetError
from seldet.imaging import as_image, read_image
from seldet.imaging.io import decoding
from seldet.imaging.io.images import read_image_shape
from skimage import data

RGB_IMAGE = np.ascontiguousarray(data.astronaut()[:360:3, :480:3])
GREY_IMAGE = RGB_IMAGE[..., 1]
ORIENTATION_TAG = int(ExifTags.Base.Orientation)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("values", [GREY_IMAGE, GREY_IMAGE * np.uint16(257)], ids=["8", "16"])
def test_uncompressed_grey_tiff_orientation_matches_exif_transpose(tmp_path, values, orientation):
    path, reference_image = tmp_path / "rotated.tif", Image.fromarray(GREY_IMAGE)
    tifffile.imwrite(path, values, extratags=[(ORIENTATION_TAG, "H", 1, orientation)])
    reference_image.getexif()[ORIENTATION_TAG] = orientation
    expected_image = np.array(ImageOps.exif_transpose(reference_image))
    with Image.open(path) as pil_image:
        assert (read_image(path)[..., 0] == expected_image).all() and (
            as_image(pil_image)[..., 0] == expected_image
        ).all()
    assert (read_image(path, upright=False)[..., 0] == GREY_IMAGE).all()
    assert read_image_shape(path) == expected_image.shape
    assert read_image_shape(path, upright=False) == GREY_IMAGE.shape


@pytest.mark.parametrize(
    "extra_channel", [np.full_like(GREY_IMAGE, 20), np.zeros_like(GREY_IMAGE), 255 - GREY_IMAGE // 2]
)
@pytest.mark.parametrize("extra_sample_type", ["unassalpha", "assocalpha", "unspecified", None])
@pytest.mark.parametrize("planar_config", ["contig", "separate"])
def test_non_alpha_fourth_channel_is_dropped(tmp_path, extra_channel, extra_sample_type, planar_config):
    pixels = np.stack([*cv2.split(RGB_IMAGE), extra_channel], axis=2 if planar_config == "contig" else 0)
    tags = {"photometric": "minisblack"}
    if extra_sample_type:
        tags = {"photometric": "rgb", "extrasamples": [extra_sample_type]}
    tifffile.imwrite(tmp_path / "image.tif", pixels, planarconfig=planar_config, **tags)
    assert (read_image(tmp_path / "image.tif") == RGB_IMAGE).all()


@pytest.mark.parametrize("channel_count", [2, 5, 13])
def test_ambiguous_channel_count_raises(tmp_path, channel_count):
    path = tmp_path / "multispectral.tif"
    pixels = np.dstack([GREY_IMAGE] * channel_count)
    tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")
    with pytest.raises(SeldetError, match=f"multispectral.tif: .* {channel_count} channels"):
        read_image(path)


def test_heic_is_decoded_or_error_names_missing_plugin(tmp_path, monkeypatch, assert_matches_scene):
    pillow_heif.from_pillow(Image.fromarray(RGB_IMAGE)).save(tmp_path / "photo.heic", quality=95)
    assert_matches_scene(read_image(tmp_path / "photo.heic"), RGB_IMAGE)
    monkeypatch.setattr(decoding, "_register_heif_plugin", lambda: False)
    with pytest.raises(SeldetError, match=r"photo\.heic: .*pillow-heif"):
        read_image(tmp_path / "photo.heic")


@given(offset=st.integers(0, 300), byte_value=st.integers(0, 255), truncate=st.booleans())
def test_corrupt_tiff_decodes_or_raises_seldet_error(offset, byte_value, truncate):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, GREY_IMAGE[:9, :9].astype("f4"), compression="lzw")
    content = buffer.getvalue()
    corrupt_content = content[:offset] + (b"" if truncate else bytes([byte_value]) + content[offset + 1 :])
    try:
        assert as_image(corrupt_content).shape[2] == 3
    except SeldetError as error:
        assert str(error).startswith("the image: ")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_bytes_file_and_pil_sources_match_path(tmp_path, suffix):
    path, exif = tmp_path / f"photo.{suffix}", Image.Exif()
    exif[ORIENTATION_TAG] = 6
    Image.fromarray(RGB_IMAGE).save(path, exif=exif)
    with path.open("rb") as file, Image.open(path) as pil_image:
        images = [as_image(source) for source in (path.read_bytes(), file, pil_image)]
        pil_image.load()
        images += [as_image(pil_image), as_image(ImageOps.exif_transpose(pil_image))]
    assert all(np.array_equal(image, read_image(path)) for image in images)
