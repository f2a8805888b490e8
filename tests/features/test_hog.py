import numpy as np
from seldet.features.hog import FEATURE_DIM, HOGExtractor
from seldet.features.image_context import ImageContext
from seldet.imaging import resize_image
from skimage import data

IMAGE = np.ascontiguousarray(data.astronaut()[:257, :321])
BOXES = np.array([[150.0, 40, 290, 200], [10, 10, 30, 50], [300, 200, 321, 257], [5, 5, 5, 5]])


def extract_features(image, boxes, **options):
    extractor = HOGExtractor()
    feature_maps = extractor.compute_feature_maps(ImageContext.from_pixels(image))
    return extractor.extract_features(feature_maps, boxes, **options)


def extract_cell_features(image, box):
    return extract_features(image, np.array([box], float))[0, :-5].reshape(7, 7, -1)


def test_features_are_independent_of_batch():
    unbatched_features = np.vstack([extract_features(IMAGE, box[None]) for box in BOXES])
    np.testing.assert_allclose(extract_features(IMAGE, BOXES), unbatched_features, atol=1e-5)
    assert np.isfinite(unbatched_features).all()
    assert extract_features(IMAGE, BOXES[:0]).shape == (0, FEATURE_DIM)


def test_flipped_features_match_flipped_image():
    flipped_boxes = BOXES[:3, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [321, 0, 321, 0]
    expected = extract_features(np.ascontiguousarray(IMAGE[:, ::-1]), flipped_boxes)
    np.testing.assert_allclose(extract_features(IMAGE, BOXES[:3], flip=True), expected, atol=0.05)


def test_vertical_step_edge_activates_centre_column():
    image = np.zeros((100, 100, 3), np.uint8)
    image[:, 50:] = 200
    horizontal_gradients = extract_cell_features(image, [40, 40, 60, 60])[..., 0]
    assert (horizontal_gradients.argmax(axis=1) == 3).all()
    assert not horizontal_gradients[:, [0, 1, 5, 6]].any()


def test_features_are_approximately_scale_invariant():
    original_features = extract_cell_features(IMAGE, BOXES[0])
    translated_features = extract_cell_features(IMAGE, BOXES[0] - 25)
    upscaled_features = extract_cell_features(resize_image(IMAGE, (3 * 257, 3 * 321)), 3 * BOXES[0])
    assert np.linalg.norm(upscaled_features - original_features) < 0.4 * np.linalg.norm(
        translated_features - original_features
    )


def test_out_of_bounds_cells_contain_only_indicator_value():
    cell_features = extract_cell_features(IMAGE, [0, 0, 50, 50])
    assert not cell_features[0, :, :-1].any()
    assert (cell_features[:, 0, -1] == 0.5).all()
    assert cell_features[1:, 1:, :-1].any()
