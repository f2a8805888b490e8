import numpy as np
from seldet.detector.stages.box_coder import (
    concatenate_outputs,
    decode_deltas,
    encode_deltas,
    flip_deltas,
    split_outputs,
)

IMAGE_SHAPE = (100, 200)
BOXES = np.array([[20.0, 30, 60, 80], [100, 10, 180, 40]])
TARGET_BOXES = np.array([[12.0, 35, 70, 70], [110, 5, 175, 52]])


def test_decoding_inverts_encoding():
    decoded_boxes = decode_deltas(BOXES, encode_deltas(BOXES, TARGET_BOXES), IMAGE_SHAPE)
    np.testing.assert_allclose(decoded_boxes, TARGET_BOXES, atol=1e-4)


def test_decoding_clamps_deltas_and_clips_to_image():
    deltas = np.array([[99, 99, -99, -99], [-99, -99, 99, 99]], np.float32)
    np.testing.assert_allclose(
        decode_deltas(BOXES, deltas, IMAGE_SHAPE), [[36, 50, 44, 60], [20, 0, 200, 70]]
    )


def test_flipped_deltas_match_deltas_of_flipped_boxes():
    def flip_boxes(boxes):
        return boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [IMAGE_SHAPE[1], 0] * 2

    deltas = encode_deltas(BOXES, TARGET_BOXES)
    flip_deltas(deltas)
    np.testing.assert_array_equal(deltas, encode_deltas(flip_boxes(BOXES), flip_boxes(TARGET_BOXES)))


def test_outputs_are_logits_followed_by_deltas():
    outputs = np.arange(6)[None]
    logits, deltas = split_outputs(outputs)
    assert (logits.tolist(), deltas.tolist()) == ([[0, 1]], [[2, 3, 4, 5]])
    np.testing.assert_array_equal(concatenate_outputs(logits, deltas), outputs)
