import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seldet import SeldetError
from seldet.imaging.boxes import (
    apply_nms,
    as_boxes,
    clip_boxes,
    compute_box_areas,
    compute_iou_matrix,
    rescale_boxes,
)

COORDINATES, SIDE_LENGTHS = st.integers(0, 20), st.integers(1, 12)
BOXES = st.builds(
    lambda x, y, width, height: [x, y, x + width, y + height],
    COORDINATES,
    COORDINATES,
    SIDE_LENGTHS,
    SIDE_LENGTHS,
)
BOX_LISTS = st.lists(BOXES, max_size=12)
SHAPES = st.tuples(st.integers(1, 50), st.integers(1, 50))


def rasterize_box(box):
    return {(x, y) for x in range(int(box[0]), int(box[2])) for y in range(int(box[1]), int(box[3]))}


def compute_reference_iou(box1, box2):
    pixels1, pixels2 = rasterize_box(box1), rasterize_box(box2)
    return len(pixels1 & pixels2) / len(pixels1 | pixels2)


@given(BOX_LISTS, BOX_LISTS)
def test_iou_and_area_match_pixel_counts(boxes1, boxes2):
    expected_ious = [[compute_reference_iou(box1, box2) for box2 in boxes2] for box1 in boxes1]
    assert compute_iou_matrix(boxes1, boxes2).tolist() == expected_ious
    assert compute_box_areas(boxes1).tolist() == [len(rasterize_box(box)) for box in boxes1]


def test_degenerate_boxes_have_zero_iou():
    degenerate_boxes = [[5, 5, 5, 5], [9, 9, 1, 1]]
    assert not compute_iou_matrix(degenerate_boxes, [*degenerate_boxes, [0, 0, 10, 10]]).any()


@given(
    st.lists(st.tuples(BOXES, st.integers(0, 4)), max_size=15),
    st.sampled_from([0, 0.3, 0.5, 1]),
    st.integers(0, 5),
)
def test_nms_is_greedy_and_stable(scored_boxes, iou_threshold, max_count):
    boxes, scores = [box for box, _ in scored_boxes], [score for _, score in scored_boxes]
    expected_indices = []
    for i in sorted(range(len(boxes)), key=lambda index: -scores[index]):
        if all(compute_reference_iou(boxes[i], boxes[j]) <= iou_threshold for j in expected_indices):
            expected_indices.append(i)
    assert apply_nms(boxes, scores, iou_threshold).tolist() == expected_indices
    assert apply_nms(boxes, scores, iou_threshold, max_count).tolist() == expected_indices[:max_count]


@given(BOX_LISTS, SHAPES, SHAPES)
def test_rescale_boxes_preserves_iou_and_is_invertible(boxes, shape, new_shape):
    rescaled_boxes = rescale_boxes(boxes, shape, new_shape)
    np.testing.assert_allclose(
        compute_iou_matrix(rescaled_boxes, rescaled_boxes), compute_iou_matrix(boxes, boxes), atol=1e-9
    )
    np.testing.assert_allclose(rescale_boxes(rescaled_boxes, new_shape, shape), as_boxes(boxes))
    assert rescale_boxes([[0, 0, *shape[::-1]]], shape, new_shape).tolist() == [[0, 0, *new_shape[::-1]]]


@given(BOXES, SHAPES)
def test_clip_boxes_intersects_with_image(box, shape):
    shifted_box = np.array(box) - 5
    expected_pixels = rasterize_box(shifted_box) & rasterize_box([0, 0, *shape[::-1]])
    assert rasterize_box(clip_boxes([shifted_box], shape)[0]) == expected_pixels


def test_invalid_shapes_raise():
    with pytest.raises(SeldetError, match=r"\(1, 3\)"):
        compute_iou_matrix([[1, 2, 3]], [])
    with pytest.raises(SeldetError, match=r"scores must have shape \(1,\)"):
        apply_nms([[0, 0, 1, 1]], [1, 2])
