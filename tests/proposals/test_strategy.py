import json

import pytest
from seldet import SeldetError
from seldet.proposals import STRATEGIES, Grouping, Similarity, Strategy

STORED_JSON = (
    '{"groupings": [{"colour_space": "lab", "k": 40, "similarity": {"colour": 1, "texture": 2, "size": 3, '
    '"fill": 4, "border": 5, "compactness": 6, "extent": 7.5}, "shrink": 1.5}], '
    '"texture": "orientations", "order": "colour_space", "min_side": 8, "grid": 9}'
)


def test_serialization_matches_stored_json():
    grouping = Grouping("lab", 40, Similarity(1, 2, 3, 4, 5, 6, 7.5), 1.5)
    strategy = Strategy((grouping,), "orientations", "colour_space", 8, 9)
    assert json.dumps(strategy.to_dict()) == STORED_JSON
    assert Strategy.from_dict(json.loads(STORED_JSON)) == strategy


@pytest.mark.parametrize("mode", STRATEGIES)
def test_json_round_trip(mode):
    assert Strategy.from_dict(json.loads(json.dumps(STRATEGIES[mode].to_dict()))) == STRATEGIES[mode]


@pytest.mark.parametrize(
    ("create_instance", "message"),
    [
        (lambda: Similarity(), "not all 0"),
        (lambda: Similarity(colour=-1, size=2), "at least 0"),
        (lambda: Grouping("rgb", 0, Similarity(size=1)), "positive"),
        (lambda: Strategy.combine([], [100], [Similarity(size=1)]), "at least one"),
    ],
)
def test_invalid_parameters_raise(create_instance, message):
    with pytest.raises(SeldetError, match=message):
        create_instance()
