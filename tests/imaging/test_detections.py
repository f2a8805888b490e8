import gc
import io
import pickle
import weakref

import numpy as np
import pytest
from PIL import Image
from seldet import SeldetError
from seldet.imaging import Detections, ScoredBoxes, read_image
from skimage import data

IMAGE = np.ascontiguousarray(data.astronaut()[:360:3, :480:3])
DETECTIONS = Detections(
    np.array([[10.0, 20, 110, 220], [0, 0, 9, 9]]),
    np.array([0.9, 0.25]),
    np.array(["dog", "cat"]),
    classes=("ant", "cat", "dog"),
)


def test_draw_falls_back_to_thumbnail_after_image_is_garbage_collected():
    pixels = data.astronaut()
    detections = DETECTIONS.attach_image(pixels, pixels)
    expected_drawing, pixels_ref = DETECTIONS.draw(pixels), weakref.ref(pixels)
    del pixels
    assert (detections.draw() == expected_drawing).all() and len(pickle.dumps(detections)) < 25_000
    DETECTIONS.attach_image(IMAGE, IMAGE)
    gc.collect()
    assert pixels_ref() is None and 0 < np.abs(detections.draw().astype(int) - expected_drawing).mean() < 12


def test_draw_reloads_file_unless_it_was_modified(tmp_path):
    path = tmp_path / "frame.png"
    Image.fromarray(IMAGE).save(path)
    detections = pickle.loads(pickle.dumps(DETECTIONS.attach_image(path, read_image(path))))
    assert (detections.draw() == DETECTIONS.draw(IMAGE)).all()
    Image.fromarray(255 - IMAGE).save(path)
    assert np.abs(detections.draw().astype(int) - DETECTIONS.draw(IMAGE)).mean() < 12


def test_repr_lists_top_boxes():
    expected_repr = (
        "<Detections: 2\n  0.900 [   10    20   110   220] dog\n  0.250 [    0     0     9     9] cat>"
    )
    assert repr(DETECTIONS) == expected_repr
    assert repr(ScoredBoxes(np.zeros((999, 4)), np.zeros(999))).count("\n") == 11


def test_conversion_to_dicts_and_pandas():
    assert DETECTIONS[1].to_dicts() == [
        {"label": "cat", "class_index": 1, "score": 0.25, "box": [0, 0, 9, 9]}
    ]
    expected_row = {"label": "dog", "class_index": 2, "score": 0.9, "x0": 10, "y0": 20, "x1": 110, "y1": 220}
    assert DETECTIONS.to_pandas().loc[0].to_dict() == expected_row
    assert DETECTIONS[:0].to_pandas().shape == (0, 7) and DETECTIONS[:0].filter_by_score({}).to_dicts() == []


def test_indexing_by_mask_and_integer():
    assert DETECTIONS[DETECTIONS.scores < 0.5].labels.tolist() == DETECTIONS[1].labels.tolist() == ["cat"]


def test_repr_jpeg_draws_on_downscaled_image():
    boxes, labels = np.array([[400.0, 400, 1200, 800], [0, 0, 9, 9]]), np.array(["cat", "dog"])
    detections = Detections(boxes, np.array([0.9, 0.2]), labels, image=np.zeros((1200, 1600, 3), np.uint8))
    drawing = np.array(Image.open(io.BytesIO(detections._repr_jpeg_())))
    assert drawing.shape == (600, 800, 3) and drawing[300, 201].max() > 200


def test_draw_without_image_raises():
    scored_boxes = ScoredBoxes(DETECTIONS.boxes, DETECTIONS.scores)
    assert scored_boxes._repr_jpeg_() is None
    with pytest.raises(SeldetError, match="pass it to draw"):
        scored_boxes.draw()
