from collections import Counter

import numpy as np
from scipy import ndimage
from seldet.imaging.colour import convert_colour
from seldet.proposals.regions import measure_regions
from seldet.proposals.segmentation import QUANTIZATION_SCALE, build_graph, segment_graph, smooth_planes


def test_region_graph_matches_reference(image_patch):
    graph = build_graph(smooth_planes(convert_colour(image_patch, "rgb")))
    labels = segment_graph(graph, 20, 5)
    regions = measure_regions(labels, graph.levels)
    assert regions.sizes.tolist() == np.bincount(labels.ravel()).tolist()
    assert regions.boxes.tolist() == [
        [x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(labels + 1)
    ]
    lengths, strengths = Counter(), Counter()
    for direction, shifted_labels in enumerate([labels[:, 1:], labels[1:]]):
        for (y, x), neighbour_label in np.ndenumerate(shifted_labels):
            if neighbour_label != labels[y, x]:
                pair = tuple(sorted([neighbour_label, labels[y, x]]))
                lengths[pair] += 1
                strengths[pair] += graph.levels[direction, y, x] / QUANTIZATION_SCALE
    pairs = list(map(tuple, regions.adjacent_pairs))
    assert sorted(pairs) == sorted(lengths)
    np.testing.assert_allclose(
        regions.border_statistics, [[lengths[pair], strengths[pair]] for pair in pairs], rtol=1e-5
    )
