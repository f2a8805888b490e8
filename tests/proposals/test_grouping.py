from dataclasses import astuple

import numpy as np
import pytest
from seldet.imaging.colour import convert_colour
from seldet.proposals import Grouping, Similarity
from seldet.proposals.grouping import group_regions
from seldet.proposals.histograms import quantize_colours, quantize_derivatives
from seldet.proposals.regions import measure_regions
from seldet.proposals.segmentation import QUANTIZATION_SCALE, build_graph, segment_graph, smooth_planes


class SegmentedImage:
    def __init__(self, image):
        planes = convert_colour(image, "lab")
        self.graph = build_graph(smooth_planes(planes))
        self.regions = measure_regions(segment_graph(self.graph, 40, 40), self.graph.levels)
        self.quantized_pixels = {
            "colour": quantize_colours(planes),
            "texture": quantize_derivatives(smooth_planes(planes)),
        }

    def build_hierarchy(self, similarity, **options):
        histograms = {
            term_name: pixels.compute_histograms(self.regions.labels, len(self.regions))
            for term_name, pixels in self.quantized_pixels.items()
        }
        return group_regions(self.regions, histograms, Grouping("lab", 40, similarity), **options)

    def get_border_weights(self, mask_a, mask_b):
        """Return √weight of each pixel graph edge between two masks."""
        horizontal_edges = (mask_a[:, :-1] & mask_b[:, 1:]) | (mask_b[:, :-1] & mask_a[:, 1:])
        vertical_edges = (mask_a[:-1] & mask_b[1:]) | (mask_b[:-1] & mask_a[1:])
        weights = self.graph.levels / QUANTIZATION_SCALE
        return np.concatenate([weights[0, :, :-1][horizontal_edges], weights[1, :-1][vertical_edges]])

    def compute_reference_similarity(self, mask_a, mask_b, similarity):
        """Evaluate the similarity formulas directly on two masks."""
        x0, y0, x1, y1 = compute_bounding_box(mask_a | mask_b)
        area, box_area = (mask_a | mask_b).mean(), (x1 - x0) * (y1 - y0) / mask_a.size
        labels = (mask_a + 2 * mask_b).astype(np.uint32)
        terms = [
            np.minimum(*pixels.compute_histograms(labels, 3)[1:]).sum()
            for pixels in self.quantized_pixels.values()
        ]
        border_term = 1 - self.get_border_weights(mask_a, mask_b).mean() / 8
        terms += [1 - area, 1 - (box_area - area), border_term, area / box_area, 1 - area**0.5]
        return np.average(terms, weights=astuple(similarity))


def compute_bounding_box(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    "similarity", [Similarity(1, 1, 1, 1), Similarity(size=1), Similarity(1, 2, 3, 4, 5, 6, 7)]
)
def test_merges_maximize_reference_similarity(image_patch, similarity):
    segmented_image = SegmentedImage(image_patch)
    hierarchy = segmented_image.build_hierarchy(similarity)
    masks = {leaf: hierarchy.labels == leaf for leaf in range(hierarchy.leaf_count)}
    assert len(masks) > 10
    for node, (child_a, child_b) in enumerate(hierarchy.children.tolist(), hierarchy.leaf_count):
        similarities = {
            (i, j): segmented_image.compute_reference_similarity(masks[i], masks[j], similarity)
            for i in masks
            for j in masks
            if i < j and len(segmented_image.get_border_weights(masks[i], masks[j]))
        }
        expected = pytest.approx(max(similarities.values()), abs=1e-5)
        assert similarities[min(child_a, child_b), max(child_a, child_b)] == expected
        assert hierarchy.similarities[node - hierarchy.leaf_count] == expected
        masks[node] = masks.pop(child_a) | masks.pop(child_b)
        boundary_weights = segmented_image.get_border_weights(masks[node], ~masks[node])
        np.testing.assert_allclose(
            hierarchy.boundary_statistics[node], [len(boundary_weights), boundary_weights.sum()], rtol=1e-4
        )
        np.testing.assert_array_equal(hierarchy.compute_mask(node), masks[node])


@pytest.mark.parametrize("max_eager_degree", [0, 256])
def test_deferred_rescoring_merges_only_adjacent_regions(max_eager_degree):
    image = np.zeros((90, 120, 3), np.uint8)  # one background region with over 100 neighbours
    image[(np.arange(90) % 10 > 2)[:, None] & (np.arange(120) % 10 > 2)] = 255
    segmented_image = SegmentedImage(image)
    hierarchy = segmented_image.build_hierarchy(Similarity(fill=1), max_eager_degree=max_eager_degree)
    assert hierarchy.leaf_count > 100
    assert sorted(hierarchy.children.ravel()) == list(range(len(hierarchy) - 1))
    for node, (child_a, child_b) in enumerate(hierarchy.children, hierarchy.leaf_count):
        mask = hierarchy.compute_mask(node)
        assert len(
            segmented_image.get_border_weights(
                hierarchy.compute_mask(child_a), hierarchy.compute_mask(child_b)
            )
        )
        assert hierarchy.boxes[node].tolist() == compute_bounding_box(mask)
        assert hierarchy.sizes[node] == mask.sum()
