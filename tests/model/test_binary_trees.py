"""Plain trees predict as LightGBM does, and as a walk down their links does."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcalib._fit.second_stage.boosting import read_trees
from skcalib._model.binary_trees import LEAF, BinaryTrees


def predict(trees, X):
    return trees.predict(np.array([trees.mask_rows(*each) for each in enumerate(X.T)]))


@pytest.fixture(scope="module", params=[2, 7, 16])
def grown(request):
    rng = np.random.default_rng(request.param)
    X = np.column_stack([rng.normal(size=(3000, 3)), np.zeros((3000, 2))])
    y = np.sin(3 * X[:, 0]) * X[:, 2] + rng.normal(size=3000)
    parameters = {"num_leaves": request.param, "verbosity": -1, "num_threads": 1}
    return lightgbm.train(parameters, lightgbm.Dataset(X, y), 25), X


def test_predicts_as_lightgbm_does_even_on_a_threshold(grown):
    booster, X = grown
    trees = read_trees(booster)
    X = X.copy()
    edges = trees.thresholds(0)
    X[: len(edges), 0] = edges
    assert len(trees) == 25
    assert_allclose(predict(trees, X), booster.predict(X), atol=1e-12)


def test_links_lead_to_the_same_leaves_and_nodes_hold_the_mean(grown):
    booster, X = grown
    trees = read_trees(booster)
    roots, left, right = trees.links
    node = np.tile(roots, (len(X), 1))
    for _ in range(16):
        values = np.take_along_axis(X, trees.feature[node], axis=1)
        node = np.where(values <= trees.threshold[node], left[node], right[node])
    assert_allclose(trees.value[node].sum(axis=1), booster.predict(X), atol=1e-12)
    assert_allclose(trees.value[node].mean(axis=0), trees.value[roots], atol=1e-12)


def test_a_tree_may_be_one_leaf():
    feature = np.array([LEAF, 1, LEAF, LEAF, LEAF])
    trees = BinaryTrees(feature, np.zeros(5), np.array([1.0, 0, 10, 20, 100]))
    assert predict(trees, np.array([[5, -1.0], [5, 1.0]])).tolist() == [111, 121]
