from functools import partial

import pytest
from seldet import train
from seldet.training.stages import network


@pytest.fixture(scope="module")
def train_deep_model(backbone):
    """`train` with the deep preset, a small configuration and a short schedule."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(network, "_MIN_TOTAL_EXAMPLES", 20_000)
        yield partial(
            train, preset="deep", side=256, boxes=200, descriptors="opponent", words=64, levels=(1, 2)
        )
