import numpy as np
import pytest
from sklearn.decomposition import PCA

from streamclust.clustering.pca import Pca


@pytest.mark.parametrize("shape", [(200, 64), (12, 64)])
def test_agrees_with_scikit_learn(shape):
    points = np.random.default_rng(0).normal(3, np.linspace(1, 5, shape[1]), shape)
    pca, reference = Pca.fit(points, 8), PCA(8, svd_solver="full").fit(points)
    np.testing.assert_allclose(pca.project(points), reference.transform(points), atol=1e-8)
    np.testing.assert_allclose(pca.variances, reference.transform(points).var(axis=0))


@pytest.mark.parametrize(
    ("points", "dimensions"),
    [([[1, 2, 3]], 0), ([[0.1, 0.7]] * 7, 0), ([[0, 0]] * 3, 0), ([[0, 0], [1, 1], [3, 3]], 1), (np.eye(3, 9), 2)],
)
def test_keeps_only_the_axes_that_the_points_span(points, dimensions):
    points = np.array(points, float)
    pca = Pca.fit(points, 5)
    assert pca.axes.shape == (points.shape[1], dimensions)
    np.testing.assert_allclose(pca.project(points) @ pca.axes.T + pca.mean, points, atol=1e-12)
