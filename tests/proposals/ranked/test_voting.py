import numpy as np
from seldet.proposals.ranked.voting import VOTING_RADII, VoterIndex


def test_votes_match_numpy(make_random_boxes):
    (voter_boxes, scores), (boxes, _) = make_random_boxes(2000, 30), make_random_boxes(50, 30, seed=1)
    vote_totals, mean_offsets = VoterIndex.from_boxes(voter_boxes, scores).compute_votes(boxes)
    offsets = (voter_boxes - boxes[:, None]) / np.tile(boxes[:, 2:] - boxes[:, :2], 2)[:, None]
    for radius_index, radius in enumerate(VOTING_RADII):
        weights = scores * np.maximum(0, 1 - (offsets**2).sum(axis=2) / radius**2) ** 2
        offset_sums = (weights[..., None] * offsets).sum(axis=1) * [1, 1, -1, -1]
        expected_offsets = offset_sums / (weights.sum(axis=1)[:, None] + 1e-6)
        np.testing.assert_allclose(vote_totals[radius_index], weights.sum(axis=1), atol=1e-4)
        np.testing.assert_allclose(mean_offsets[radius_index].T, expected_offsets, atol=1e-4)
