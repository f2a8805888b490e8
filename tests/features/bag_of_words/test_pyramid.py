import numpy as np
import pytest
from seldet import SeldetError
from seldet.features import Pyramid, PyramidEncoder, WordMaps
from seldet.features.bag_of_words.histograms import LEVEL_RATIO, QUANTIZATION_LEVELS

WORD_COUNT = 500
RNG = np.random.default_rng(0)
WORD_GRID = np.minimum(RNG.geometric(0.02, (120, 144)), WORD_COUNT - 1).astype(np.uint16)
WORD_MAPS = WordMaps({"sift": WORD_GRID.ravel()}, np.array([WORD_GRID.shape]), WORD_GRID.shape)


def compute_reference_histograms(box, levels):
    # an extra bin for samples outside the image
    padded_grid = np.pad(WORD_GRID, 200, constant_values=WORD_COUNT)
    histograms = []
    for level in sorted(levels, reverse=True):
        xs, ys = (
            np.floor(np.linspace(box[axis], box[axis + 2], level + 1) + 200.5).astype(int) for axis in (0, 1)
        )
        for y, x in np.ndindex(level, level):
            cell = padded_grid[ys[y] : ys[y + 1], xs[x] : xs[x + 1]]
            frequencies = np.bincount(cell.ravel(), minlength=WORD_COUNT + 1)[:WORD_COUNT] / max(1, cell.size)
            log_ratios = np.log(np.maximum(frequencies, 1e-9) / QUANTIZATION_LEVELS[0])
            level_indices = np.rint(log_ratios / np.log(LEVEL_RATIO)).astype(int)
            histograms.append(
                np.where(level_indices < 0, 0, QUANTIZATION_LEVELS[np.clip(level_indices, 0, 7)])
            )
    return np.concatenate(histograms) / len(histograms)


@pytest.mark.parametrize("levels", [(1, 2, 3, 4), (1, 4), (6, 3), (5,)])
def test_histograms_match_reference_implementation(levels):
    random_boxes = np.sort(RNG.uniform(-20, 160, (20, 2, 2)), axis=1).reshape(-1, 4)
    boxes = np.vstack([random_boxes, [[0, 0, 144, 120], [5, 5, 6, 6], [7, 7, 7, 7]]])
    histograms = PyramidEncoder([Pyramid("sift", levels)], WORD_COUNT).transform(WORD_MAPS, boxes)
    expected = [compute_reference_histograms(box, levels) for box in boxes]
    np.testing.assert_allclose(histograms.to_sparse().toarray(), expected, rtol=1e-5)


def test_margin_expands_box():
    actual = PyramidEncoder([Pyramid("sift", margin=0.25)], WORD_COUNT).transform(
        WORD_MAPS, [[40, 40, 80, 60]]
    )
    expected = PyramidEncoder([Pyramid("sift")], WORD_COUNT).transform(WORD_MAPS, [[30, 35, 90, 65]])
    np.testing.assert_array_equal(actual.codes, expected.codes)


def test_scale_selection_matches_canonical_box_size():
    shapes = np.array([[128, 128], [91, 91], [64, 64]])
    scale_indices = np.repeat(np.arange(3, dtype=np.uint16), shapes.prod(axis=1))
    word_maps = WordMaps({"sift": scale_indices}, shapes, (128, 128))  # each visual word is its scale's index
    boxes = [[0, 0, side, side] for side in (10, 32, 45, 64, 128)]
    histograms = PyramidEncoder([Pyramid("sift", (1,), span=32)], 3).transform(word_maps, boxes)
    assert histograms.to_sparse().indices.tolist() == [0, 0, 1, 2, 2]


def test_transform_accepts_empty_box_list():
    assert len(PyramidEncoder([Pyramid("sift")], WORD_COUNT).transform(WORD_MAPS, [])) == 0


def test_word_count_is_limited_to_16_bit_codes():
    with pytest.raises(SeldetError, match="from 1 to 8192"):
        PyramidEncoder([Pyramid("sift")], words=10000)
    word_maps = WordMaps({"sift": np.array([8191], np.uint16)}, np.array([[1, 1]]), (1, 1))
    histograms = PyramidEncoder([Pyramid("sift", (1,))], 8192).transform(word_maps, [[0, 0, 1, 1]])
    assert histograms.to_sparse().indices.tolist() == [8191]


def test_missing_descriptor_raises_error():
    with pytest.raises(SeldetError, match="no descriptor 'colour'"):
        PyramidEncoder([Pyramid("colour")], WORD_COUNT).transform(WORD_MAPS, [[0, 0, 100, 100]])


@pytest.mark.parametrize("length", [0, 399, 1600, 2001])
def test_word_map_length_mismatch_raises_error(length):
    word_maps = WordMaps({"sift": np.zeros(length, np.uint16)}, np.array([[40, 40], [20, 20]]), (40, 40))
    with pytest.raises(SeldetError, match=f"length {length}, which does not match shapes"):
        PyramidEncoder([Pyramid("sift")], WORD_COUNT).transform(word_maps, [[0, 0, 40, 40]])


def test_pyramid_uses_finest_available_scale():
    fine_words, coarse_words = np.zeros(40 * 40, np.uint16), np.arange(20 * 20, dtype=np.uint16) // 200 + 1
    words = {"sift": np.append(fine_words, coarse_words), "colour": coarse_words + 2}
    word_maps = WordMaps(words, np.array([(40, 40), (20, 20)]), (80, 80))
    encoder = PyramidEncoder([Pyramid("sift", (1,)), Pyramid("colour", (1,))], 5)
    assert encoder.transform(word_maps, [[0, 40, 80, 80]]).to_sparse().indices.tolist() == [0, 5 + 4]


@pytest.mark.parametrize("key", [slice(1, 3), [2, 0, 2], np.array([True, False, True]), slice(0)])
def test_histograms_support_indexing(key):
    boxes = np.array([[0, 0, 30, 40], [50, 20, 90, 100], [5, 5, 9, 9]])
    encoder = PyramidEncoder([Pyramid("sift")], WORD_COUNT)
    actual, expected = encoder.transform(WORD_MAPS, boxes)[key], encoder.transform(WORD_MAPS, boxes[key])
    np.testing.assert_array_equal(actual.codes, expected.codes)
    np.testing.assert_array_equal(actual.offsets, expected.offsets)
