import numpy as np
from seldet.imaging.colour import convert_colour
from seldet.proposals.histograms import quantize_colours, quantize_derivatives, quantize_orientations
from seldet.proposals.segmentation import smooth_planes


def test_histograms_match_numpy(image_patch):
    planes = convert_colour(image_patch, "rgb")
    smoothed_planes = smooth_planes(planes)
    labels = np.zeros(image_patch.shape[:2], np.uint32)
    labels[5:30, 10:40] = 1
    mask = labels == 1
    dy, dx = (gradient[:, mask] for gradient in np.gradient(smoothed_planes, axis=(1, 2)))

    def assert_histogram_matches(quantized_pixels, expected_counts):
        expected = np.concatenate(expected_counts) / np.sum(expected_counts)
        np.testing.assert_allclose(quantized_pixels.compute_histograms(labels, 2)[1], expected, atol=3e-4)

    colour_counts = [np.histogram(plane[mask], 25, (0, 256))[0] for plane in planes]
    assert_histogram_matches(quantize_colours(planes), colour_counts)

    derivative_counts = [
        np.histogram(np.clip(sign * derivative, 0, 109), 10, (0, 0.43 * 255))[0][::sign]
        for x, y in zip(dx, dy, strict=True)
        for derivative in (x, y, (x + y) / 2**0.5, (x - y) / 2**0.5)
        for sign in (-1, 1)
    ]
    assert_histogram_matches(quantize_derivatives(smoothed_planes), derivative_counts)

    bin_octants = [0, 1, 7, 6, 3, 2, 4, 5]  # numbered from the x axis toward the y axis
    orientation_counts = [
        np.histogram(angles, 8, (0, 2 * np.pi), weights=magnitudes)[0][bin_octants]
        for angles, magnitudes in zip(np.arctan2(dy, dx) % (2 * np.pi), np.hypot(dx, dy), strict=True)
    ]
    assert_histogram_matches(quantize_orientations(smoothed_planes), orientation_counts)
