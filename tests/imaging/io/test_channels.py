import numpy as np
import pytest
from PIL import Image
from seldet.imaging import as_image, read_image


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(
    ("object_levels", "expected_background"), [((90, 0), 255), ((255, 250), 0), ((255, 0), 128)]
)
def test_background_contrasts_with_opaque_objects(tmp_path, suffix, object_levels, expected_background):
    rgba = np.full((40, 60, 4), (255, 255, 255, 0), np.uint8)
    rgba[10:30, 5:25], rgba[10:30, 35:55] = ([level] * 3 + [255] for level in object_levels)
    Image.fromarray(rgba).save(tmp_path / f"cutout.{suffix}")
    for image in read_image(tmp_path / f"cutout.{suffix}"), as_image(rgba):
        assert image[20, [0, 15, 45], 0].tolist() == [expected_background, *object_levels]


def test_small_transparent_corner_is_composited_on_white():
    rgba = np.full((40, 60, 4), 255, np.uint8)
    rgba[:3, :3] = 0
    assert as_image(rgba).min() == 255
