import numpy as np
import pytest
from seldet.features import Codebook, FisherEncoder, Sampling, WordMapper, dense_descriptors
from skimage import data

IMAGE = data.astronaut()[::3, ::3][:150]
DESCRIPTORS = dense_descriptors(IMAGE, root=True).reshape(-1, 128)
CODEBOOK = Codebook(100).fit(DESCRIPTORS)
WORD_MAPS = WordMapper(Sampling(), min_side=70, with_points=True).map_words(IMAGE, {"sift": CODEBOOK}, jobs=2)


def test_points_are_leading_principal_components():
    expected = ((DESCRIPTORS - CODEBOOK.mean_) @ CODEBOOK.axes_)[::3, :32] * 102.4
    np.testing.assert_allclose(WORD_MAPS.points[: len(expected)], expected, atol=0.7)


def assign_points_to_cells(box):
    """Return the (row, column) of each point in the 4 × 4 grid over `box`; −1 and 4 are outside it."""
    coordinates_by_scale = []
    for map_shape in WORD_MAPS.shapes:
        indices_by_axis = []
        axes = zip(map_shape, IMAGE.shape[:2], (box[1::2], box[::2]), strict=True)
        for sample_count, pixel_count, (start, end) in axes:
            pixel_edges = start + (end - start) * np.linspace(-0.1, 1.1, 5)
            edges = np.floor(pixel_edges * sample_count / pixel_count + 0.5)
            indices_by_axis.append(np.searchsorted(edges, np.arange(sample_count), side="right") - 1)
        coordinates_by_scale.append(np.dstack(np.meshgrid(*indices_by_axis, indexing="ij")).reshape(-1, 2))
    return np.vstack(coordinates_by_scale)[::3]


def compute_reference_fisher_vector(encoder, box):
    assignments = encoder.branch_indices[WORD_MAPS.words["sift"][::3]]
    z = (WORD_MAPS.points - encoder.means[assignments]) / encoder.stds[assignments]
    statistics = np.hstack([z, (z**2 - 1) / np.sqrt(2)]) / np.sqrt(encoder.priors[assignments])[:, None]
    cell_coordinates = assign_points_to_cells(box)

    def encode_cell(cell_size, row, column):
        sums = np.zeros((len(encoder.means), 64))
        cell_mask = (cell_coordinates // cell_size == [row, column]).all(axis=1)
        np.add.at(sums, assignments[cell_mask], statistics[cell_mask])
        signed_roots = np.sign(sums) * np.sqrt(np.abs(sums))
        return np.clip(signed_roots * 16 / max(np.sqrt(np.mean(signed_roots**2)), 1e-9), -127, 127)

    quadrants = [(0, 0), (0, 1), (1, 0), (1, 1)]
    cell_vectors = []
    for row, column in quadrants:
        cell_vectors += [encode_cell(1, 2 * row + dy, 2 * column + dx) for dy, dx in quadrants]
        cell_vectors.append(encode_cell(2, row, column))
    return np.ravel([*cell_vectors, encode_cell(4, 0, 0)])


@pytest.mark.parametrize("box", [(21, 33, 118, 140), (1, 2, 168, 149), (60, 61, 67, 65)])
def test_fisher_vectors_match_reference_implementation(box):
    encoder = FisherEncoder.fit(CODEBOOK, [WORD_MAPS])
    actual = encoder.transform(WORD_MAPS, [(0, 0, 50, 50), box])[1]
    np.testing.assert_allclose(actual, compute_reference_fisher_vector(encoder, box), atol=0.55)
