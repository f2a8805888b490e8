import numpy as np
import pytest
from seldet.datasets import load_dataset
from seldet.evaluation.recall import evaluate_proposals
from seldet.proposals import Strategy, selective_search
from seldet.runtime.parallel.workers import Workers
from seldet.training.ranker.fitting import export_trees, train_ranker
from seldet.training.ranker.pool_selection import sample_candidates, select_groupings
from seldet.workflows.demo_dataset import make_demo_dataset
from sklearn.ensemble import HistGradientBoostingRegressor


@pytest.mark.parametrize(("loss", "inverse_link"), [("poisson", np.exp), ("absolute_error", np.asarray)])
def test_exported_trees_match_scikit_learn(loss, inverse_link):
    features = np.random.default_rng(0).integers(0, 50, (700, 5)).astype(np.float32)
    targets = features[:, 0] * features[:, 3]
    model = HistGradientBoostingRegressor(loss=loss, max_iter=12, max_depth=6).fit(features, targets)
    predictions = inverse_link(export_trees(model).predict(features.T))
    np.testing.assert_allclose(predictions, model.predict(features), rtol=1e-4)


def test_trained_ranker_improves_test_average_recall(tmp_path):
    make_demo_dataset(tmp_path / "data", train=12, test=6)
    train_samples, test_samples = (
        load_dataset(tmp_path / "data", split).samples for split in ("train", "test")
    )
    with Workers(jobs=1) as workers:
        candidates = sample_candidates(1, seed=0)[::4]
        strategy = Strategy(select_groupings(train_samples[:4], candidates, 12, workers))
        ranker = train_ranker(train_samples, strategy, workers, tree_count=24)
    baseline_result, ranked_result = (
        evaluate_proposals(
            test_samples, (selective_search(sample.read(), mode, jobs=1).boxes for sample in test_samples)
        )
        for mode in (strategy, ranker)
    )
    assert ranked_result.average_recall(10) > baseline_result.average_recall(10) + 0.1
