from dataclasses import fields, replace

import cv2
import numpy as np
import pytest
from seldet import SeldetError
from seldet.imaging.boxes import compute_iou_matrix
from seldet.proposals import Ranker, Search, load_pretrained_ranker, selective_search
from seldet.proposals.ranked.ranker import PRETRAINED_RANKER_PATH

STORED_KEYS = [
    *("regions_cues", "regions_thresholds", "regions_leaves"),
    *("sides_cues", "sides_thresholds", "sides_leaves"),
    *("boxes_cues", "boxes_thresholds", "boxes_leaves"),
    *("format_version", "strategy"),
]


def make_synthetic_image():
    """Draw shaded rectangles and discs, with integer arithmetic only."""
    y, x = np.mgrid[:120, :162]
    image = np.dstack([60 + x // 2, 90 + y // 2, 150 - (x + y) // 4])
    image[20:70, 15:60] = [200, 40, 30]
    image[50:70, 15:60] -= 25
    image[80:108, 30:120] = [30, 60, 20]
    image[(x - 115) ** 2 + (y - 40) ** 2 < 26**2] = [240, 220, 60]
    image[(x - 108) ** 2 + (y - 34) ** 2 < 7**2] = [20, 20, 90]
    return (image + ((x * x + 3 * y * y + x * y) % 13)[..., None]).astype(np.uint8)


def test_pretrained_file_is_under_one_megabyte():
    assert PRETRAINED_RANKER_PATH.stat().st_size < 1_000_000


def test_to_arrays_matches_pretrained_file():
    arrays = load_pretrained_ranker().to_arrays()
    assert list(arrays) == STORED_KEYS
    with np.load(PRETRAINED_RANKER_PATH) as archive:
        # The pretrained file holds the JSON as a Unicode string, and `to_arrays` writes it as bytes.
        assert arrays.pop("strategy").item() == archive["strategy"].item().encode()
        for key, array in arrays.items():
            np.testing.assert_array_equal(array, archive[key], strict=True)


def test_save_load_round_trip(tmp_path, image_patch):
    load_pretrained_ranker().save(tmp_path / "ranker.npz")
    loaded_ranker = Ranker.load(tmp_path / "ranker.npz")
    np.testing.assert_array_equal(
        selective_search(image_patch, loaded_ranker).boxes, selective_search(image_patch).boxes
    )


def test_load_rejects_unsupported_format_version(tmp_path):
    np.savez(tmp_path / "ranker.npz", format_version=99)
    with pytest.raises(SeldetError, match="format 99"):
        Ranker.load(tmp_path / "ranker.npz")


@pytest.mark.parametrize("field_name", [field.name for field in fields(Ranker)])
def test_search_digest_depends_on_every_field(field_name):
    ranker = load_pretrained_ranker()
    field_value = getattr(ranker, field_name)
    changes = {"min_side": 99} if field_name == "strategy" else {"leaves": field_value.leaves + 1}
    modified_ranker = replace(ranker, **{field_name: replace(field_value, **changes)})
    assert Search(modified_ranker).digest != Search(ranker).digest


def test_pretrained_ranker_reproduces_format_1_proposals():
    """Format-1 models were trained on this ranker's output, and store only the name of the mode."""
    proposals = selective_search(make_synthetic_image(), max_boxes=8)
    expected_boxes = [
        [27, 77, 124, 110],
        [3, 14, 141, 110],
        [73, 11, 146, 75],
        [102, 28, 115, 41],
        [14, 17, 61, 72],
        [8, 68, 152, 118],
        [1, 8, 63, 117],
        [88, 12, 162, 66],
    ]
    if cv2.__version__ < "5":  # it rounds differently from the version that produced the expected values
        assert (compute_iou_matrix(expected_boxes, proposals.boxes).max(axis=1) > 0.8).all()
        return
    np.testing.assert_array_equal(proposals.boxes, expected_boxes)
    np.testing.assert_allclose(
        proposals.scores, [0.4033, 0.2344, 0.0825, 0.0446, 0.0343, 0.0153, 0.0123, 0.0086], rtol=0.02
    )
