import numpy as np
import pytest
from seldet import SeldetError
from seldet.features import Sampling, WordMapper


@pytest.mark.parametrize("jobs", [1, 3])
def test_word_maps_match_quantized_dense_descriptors(image, descriptors, codebook, jobs):
    word_maps = WordMapper(Sampling(), min_side=40).map_words(image, {"opponent": codebook}, jobs)
    np.testing.assert_array_equal(word_maps.get_map("opponent"), codebook.predict(descriptors))
    assert word_maps.shapes.tolist() == [[75, 86], [53, 61], [38, 43], [27, 30], [19, 22]]


def test_codebook_dimension_mismatch_raises_error(image, codebook):
    with pytest.raises(SeldetError, match="sift descriptors have dimension 128"):
        WordMapper().map_words(image, {"sift": codebook})


@pytest.mark.parametrize("skipped_scale_count", [1, 99])
def test_secondary_descriptors_skip_finest_scales(image, codebook, skipped_scale_count):
    codebooks = {"opponent": codebook, "rgb": codebook}
    full_maps, partial_maps = (
        WordMapper(min_side=40, with_points=True, skipped_scale_count=count).map_words(image, codebooks)
        for count in (0, skipped_scale_count)
    )
    scale_index = min(skipped_scale_count, len(full_maps.shapes) - 1)
    assert partial_maps.get_finest_scale("opponent") == 0
    assert partial_maps.get_finest_scale("rgb") == scale_index
    offset = full_maps.scale_offsets[scale_index]
    np.testing.assert_array_equal(partial_maps.words["rgb"], full_maps.words["rgb"][offset:])
    np.testing.assert_array_equal(
        partial_maps.get_map("rgb", scale_index), full_maps.get_map("rgb", scale_index)
    )
    np.testing.assert_array_equal(partial_maps.points, full_maps.points)


@pytest.mark.parametrize("sampling", [Sampling(2, 3), Sampling(1, 4), Sampling(7, 1), Sampling(32, 2)])
def test_word_maps_are_independent_of_strip_height(image, codebook, sampling, monkeypatch):
    mapper, word_maps = WordMapper(sampling, min_side=60, with_points=True), []
    for strip_height in 1, 1000:
        monkeypatch.setattr("seldet.features.sift.planes._CELL_ROWS_PER_STRIP", strip_height)
        word_maps.append(mapper.map_words(image, {"opponent": codebook}))
    np.testing.assert_array_equal(word_maps[0].words["opponent"], word_maps[1].words["opponent"])
    np.testing.assert_array_equal(word_maps[0].points, word_maps[1].points)


def test_greyscale_input_matches_equivalent_rgb_input(image, codebook):
    greyscale_maps = WordMapper().map_words(image[..., 0], {"rgb": codebook})
    rgb_maps = WordMapper().map_words(image[..., [0] * 3], {"rgb": codebook})
    np.testing.assert_array_equal(greyscale_maps.words["rgb"], rgb_maps.words["rgb"])
