import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from streamclust.collection.grouping import cluster_summaries
from streamclust.collection.recordings import Summary


def create_summaries(truth, scatter=0.4, separation=2.0, seed=0):
    """Return summaries at distance `scatter` within a class, and `separation` between classes."""
    rng = np.random.default_rng(seed)
    centres, offsets = rng.normal(size=(max(truth) + 1, 96)), rng.normal(size=(len(truth), 96))
    return [
        Summary("speaker", vector) for vector in (separation * centres[truth] + scatter * offsets) / np.sqrt(2 * 96)
    ]


def compute_clusters(summaries, **options):
    return cluster_summaries(summaries, **{"pca": False, "variable": False, "bandwidth": None, **options}).clusters


@pytest.mark.parametrize(
    "truth", [[0], [0, 0], [0, 1], [0] * 300, list(range(600)), [0] * 200 + [1, 2, 2], [n // 3 for n in range(900)]]
)
@pytest.mark.parametrize("scatter", [0, 0.4, 0.9])
def test_any_class_sizes_are_recovered(truth, scatter):
    assert adjusted_rand_score(truth, compute_clusters(create_summaries(truth, scatter))) == 1


@given(st.lists(st.integers(0, 6), min_size=1, max_size=25), st.booleans(), st.booleans(), st.randoms())
def test_names_are_order_invariant(truth, pca, variable, random):
    summaries = create_summaries(truth, scatter=0.9, separation=0.9)
    order = random.sample(range(len(truth)), len(truth))
    names = compute_clusters(summaries, pca=pca, variable=variable)
    assert compute_clusters([summaries[i] for i in order], pca=pca, variable=variable) == [names[i] for i in order]


def test_kinds_are_separate_and_sorted_by_size():
    others = [Summary("music", np.zeros(5)), Summary("noise", np.zeros(5)), Summary("silence", np.zeros(1))]
    names = ["speaker-2", "speaker-1", "speaker-1", "music-1", "noise-1", "silence"]
    assert compute_clusters(create_summaries([0, 1, 1]) + others) == names


@pytest.mark.parametrize(("files", "count"), [(2, 1), (100, 2)])
def test_only_small_nearby_clusters_merge(files, count):
    near = [Summary("speaker", np.array([side * 1.1])) for side in (0, 1) for _ in range(files)]
    assert len(set(compute_clusters(near))) == count


def test_estimation_error_is_subtracted():
    far = create_summaries([0, 0], scatter=2)
    assert len(set(compute_clusters(far))) == 2
    assert len(set(compute_clusters([summary._replace(error=1.6) for summary in far]))) == 1


@pytest.mark.parametrize(("bandwidth", "count"), [(0.01, 6), (0.4, 3), (5, 1)])
def test_explicit_bandwidth_disables_merging(bandwidth, count):
    assert len(set(compute_clusters(create_summaries([0, 0, 1, 1, 2, 2]), bandwidth=bandwidth))) == count
