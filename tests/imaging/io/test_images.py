import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from seldet import SeldetError
from seldet.imaging import as_image, read_image, resize_image
from seldet.imaging.io.images import read_image_shape

GREY_IMAGE = np.arange(24 * 40, dtype=np.uint16).reshape(24, 40) // 4
RGB_IMAGE = np.dstack([GREY_IMAGE, GREY_IMAGE // 2, 255 - GREY_IMAGE]).astype(np.uint8)
GREY_AS_RGB = np.dstack([GREY_IMAGE] * 3)


@pytest.mark.parametrize(
    ("pil_image", "file_format", "expected", "tolerance"),
    [
        (Image.fromarray(RGB_IMAGE), "PNG", RGB_IMAGE, 0),
        (Image.fromarray(RGB_IMAGE).convert("RGBA"), "PNG", RGB_IMAGE, 0),
        (Image.fromarray(RGB_IMAGE).quantize(256), "PNG", RGB_IMAGE, 8),
        (Image.fromarray(RGB_IMAGE).convert("CMYK"), "JPEG", RGB_IMAGE, 8),
        (Image.fromarray(GREY_IMAGE.astype(np.uint8)), "PNG", GREY_AS_RGB, 0),
        (Image.fromarray(GREY_IMAGE.astype(np.uint8)).convert("LA"), "PNG", GREY_AS_RGB, 0),
        (Image.fromarray(GREY_IMAGE * 257), "PNG", GREY_AS_RGB, 0),
        (Image.fromarray(GREY_IMAGE * 257), "TIFF", GREY_AS_RGB, 0),
        (Image.fromarray(GREY_IMAGE * 257), "PPM", GREY_AS_RGB, 0),
        (Image.new("RGBA", (40, 24)), "PNG", np.full_like(RGB_IMAGE, 255), 0),
    ],
)
def test_every_pixel_mode_decodes_to_rgb_regardless_of_suffix(
    tmp_path, pil_image, file_format, expected, tolerance
):
    pil_image.save(tmp_path / "кот #1.jpg", file_format)
    image = read_image(tmp_path / "кот #1.jpg")
    assert image.dtype == np.uint8
    np.testing.assert_allclose(image.astype(int), expected, atol=tolerance)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_matches_pillow(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"photo.{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(RGB_IMAGE).save(path, exif=exif)
    with Image.open(path) as pil_image:
        expected_image = np.array(ImageOps.exif_transpose(pil_image))
    np.testing.assert_array_equal(read_image(path), expected_image)
    assert (
        read_image_shape(path)
        == expected_image.shape[:2]
        == ((40, 24) if 5 <= orientation <= 8 else (24, 40))
    )
    assert read_image_shape(path, upright=False) == read_image(path, upright=False).shape[:2]


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    payload=st.binary(max_size=40),
    header=st.sampled_from([b"", b"II*\0\x08\0\0\0", b"MM\0*\0\0\0\x08\0\1\1\x12"]),
)
def test_invalid_exif_is_ignored(tmp_path_factory, header, payload):
    path = tmp_path_factory.getbasetemp() / "exif.jpg"
    Image.fromarray(RGB_IMAGE).save(path, exif=b"Exif\0\0" + header + payload)
    assert sorted(read_image(path).shape) == [3, 24, 40]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("length_fraction", [0, 0.1, 0.5, 0.9])
def test_truncated_file_error_names_path(files, suffix, length_fraction):
    path = files.write_image(f"truncated.{suffix}")
    path.write_bytes(path.read_bytes()[: int(length_fraction * path.stat().st_size)])
    with pytest.raises(SeldetError, match=f"truncated.{suffix}: "):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_pixel_limit_is_checked_from_header(files, side):
    content = files.write_image("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path = files.write_file(
        "huge.png", content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    with pytest.raises(SeldetError, match=r"huge\.png: .*limit of 80,000,000 pixels"):
        read_image(path)


@pytest.mark.parametrize(
    ("image", "expected_message"),
    [
        (RGB_IMAGE.transpose(2, 0, 1), r"\(3, 24, 40\)"),
        (RGB_IMAGE[:0], r"\(0, 40, 3\)"),
        (RGB_IMAGE * 1j, "complex128"),
        (None, "NoneType"),
        (b"?", "not an image"),
        (io.StringIO(), "mode 'rb'"),
        ("raw.NEF", "convert it"),
        ("missing.jpg", "missing.jpg: .*No such file"),
    ],
)
def test_invalid_input_raises(image, expected_message):
    with pytest.raises(SeldetError, match=expected_message):
        as_image(image)


def test_resize_averages_when_downscaling_and_interpolates_when_upscaling():
    striped_image = np.tile(np.array([0, 0, 240], np.uint8)[None, :, None], (6, 4, 3))
    assert (resize_image(striped_image, (2, 4)) == 80).all()
    assert len(np.unique(resize_image(striped_image, (24, 48)))) > 4


def test_min_side_decodes_jpeg_at_reduced_resolution(files):
    assert read_image(files.write_image("a.jpg"), min_side=10).shape == (12, 16, 3)
