import numpy as np
import pytest
from seldet.imaging.colour import convert_colour
from seldet.proposals.segmentation import QUANTIZATION_SCALE, build_graph, segment_graph, smooth_planes
from skimage.segmentation import felzenszwalb
from sklearn.metrics import adjusted_rand_score


def build_image_graph(image, colour_space="rgb"):
    return build_graph(smooth_planes(convert_colour(image, colour_space)))


def unpack_edges(graph):
    """Yield the weight and the two pixel indices of each edge."""
    for edge in graph.edges.tolist():
        pixel_index = (edge & 0xFFFFFFFF) >> 2
        weight = ((edge >> 32) / QUANTIZATION_SCALE) ** 2
        yield weight, pixel_index, pixel_index + int(graph.neighbour_offsets[edge & 3])


def compute_reference_segmentation(graph, k, min_size):
    labels = np.arange(np.prod(graph.shape))
    internal_differences = np.zeros(len(labels))
    for is_min_size_pass in (False, True):
        for weight, *endpoints in unpack_edges(graph):
            label_a, label_b = sorted(labels[endpoints])
            sizes = np.array([(labels == label_a).sum(), (labels == label_b).sum()])
            threshold = min(internal_differences[[label_a, label_b]] + k / sizes)
            if label_a != label_b and (sizes.min() < min_size if is_min_size_pass else weight <= threshold):
                labels[labels == label_b], internal_differences[label_a] = label_a, weight
    return np.unique(labels, return_inverse=True)[1].reshape(graph.shape)


@pytest.mark.parametrize(
    ("colour_space", "k", "min_size"), [("rgb", 50, 20), ("hue", 100, 1), ("lab", 10, 10)]
)
def test_segmentation_matches_reference(image_patch, colour_space, k, min_size):
    graph = build_image_graph(image_patch, colour_space)
    labels = segment_graph(graph, k, min_size)
    assert labels.max() > 3
    np.testing.assert_array_equal(labels, compute_reference_segmentation(graph, k, min_size))


@pytest.mark.parametrize("k", [50, 100, 300])
def test_segmentation_approximates_scikit_image(photo, k):
    labels = segment_graph(build_image_graph(photo), k, k)
    expected_labels = felzenszwalb(photo, k, sigma=0.8, min_size=k)
    assert adjusted_rand_score(labels.ravel(), expected_labels.ravel()) > 0.9
    assert labels.max() == pytest.approx(expected_labels.max(), rel=0.05, abs=2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (9, 2), (20, 30)])
def test_graph_is_connected_with_sorted_neighbour_edges(shape):
    planes = np.random.default_rng(0).uniform(0, 255, (3, *shape)).astype(np.float32)
    graph = build_graph(planes)
    edges, colours = list(unpack_edges(graph)), planes.reshape(3, -1).T
    assert sorted(edges, key=lambda edge: edge[0]) == edges
    for weight, i, j in edges:
        assert np.abs(np.subtract(divmod(i, shape[1]), divmod(j, shape[1]))).max() == 1
        assert weight == pytest.approx(np.linalg.norm(colours[i] - colours[j]), abs=0.02)
    assert not segment_graph(graph, 1, min_size=1000).any()
