import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from claims_spark.analysis.clustering import kmeans
from claims_spark.analysis.clustering.diagnostics import compare_k
from claims_spark.engine.spark.kmeans import run_mllib_kmeans
from tests.helpers.support import build_study_config, run_pipeline


def generate_blobs_and_centroids(points, dimensions, k):
    """Return overlapping blobs, initial centroids, and scikit-learn's centroids after three iterations."""
    blobs, _ = make_blobs(points, dimensions, centers=8, cluster_std=4, random_state=0)
    centroids = kmeans.sample_plus_plus_centroids(blobs, k, seed=0)
    return blobs, centroids, KMeans(k, init=centroids, n_init=1, max_iter=3, tol=0).fit(blobs).cluster_centers_


def test_mllib_matches_sklearn_from_same_centroids(spark):
    points, centroids, expected = generate_blobs_and_centroids(600, 5, 8)
    assert run_mllib_kmeans(spark, 3, points, centroids) == pytest.approx(expected)


def test_driver_kmeans_matches_sklearn_from_same_centroids():
    points, centroids, expected = generate_blobs_and_centroids(600, 5, 8)
    assert kmeans.build_scipy_lloyd(3)(points, centroids) == pytest.approx(expected)


def test_mllib_clusters_match_driver_clusters(spark, study, claims_folder, tmp_path):
    config = build_study_config(claims_folder, tmp_path / "out")
    run_pipeline(config, "embed")
    on_spark = run_pipeline(config | {"clustering": {"engine": "cluster"}}, "cluster", engine="spark")
    assert on_spark.facts("cluster")["engine"] == "mllib"
    assert study.facts("cluster")["engine"] == "scipy"
    columns = ["system", "code", "cluster"]
    assert on_spark.table("clusters", columns) == study.table("clusters", columns)


def test_initial_centroids_are_group_means():
    points = np.array([[0.0, 0], [2, 0], [9, 9], [5, 5]])
    assert kmeans.compute_group_centroids(points, ["a", "a", "b", None]).tolist() == [[1, 0], [9, 9]]


def test_relabeling_preserves_ids_and_assigns_new_ones():
    assert kmeans.align_labels(np.array([0, 0, 0, 1, 1, 2]), np.array([7, 7, 3, 3, 3, -1])).tolist() == [
        7,
        7,
        7,
        3,
        3,
        8,
    ]


def test_poor_previous_clustering_is_discarded():
    points, true_labels = make_blobs(300, 2, centers=[[0, 0], [0, 9], [50, 0]], random_state=0)
    local_optimum = np.where(true_labels < 2, 0, np.where(points[:, 1] > 0, 1, 2))
    labels = kmeans.fit_clusters(
        points, kmeans.compute_means(points, true_labels), kmeans.build_scipy_lloyd(20), local_optimum
    )
    assert adjusted_rand_score(labels, true_labels) == 1


def test_ward_initialization_recovers_unbalanced_clusters():
    points, true_labels = make_blobs([3000, 1000, *[30] * 10], 10, cluster_std=0.3, random_state=0)
    labels = kmeans.fit_clusters(points, kmeans.compute_ward_centroids(points, 12), kmeans.build_scipy_lloyd(20))
    assert adjusted_rand_score(labels, true_labels) == 1


@pytest.mark.slow
def test_vectors_and_clusters_are_stable_across_seeds(study, claims_folder, tmp_path):
    other = run_pipeline(build_study_config(claims_folder, tmp_path / "out") | {"seed": 7}, "cluster")
    first, second = study.embeddings().vectors, other.embeddings().vectors
    assert first @ first.T == pytest.approx(second @ second.T, abs=0.01)
    assert adjusted_rand_score(study.table("clusters")["cluster"], other.table("clusters")["cluster"]) >= 0.9
    assert (study.table("cluster_summaries")["size"].to_numpy() == 1).mean() < 0.1


def test_planted_k_has_best_silhouette():
    points, _ = make_blobs(300, 10, centers=4, cluster_std=0.2, random_state=0)
    best = max(compare_k(points, [2, 4, 9], 0, 20), key=lambda row: row["silhouette"])
    assert best["k"] == 4
    assert best["stability"] == 1


def test_cluster_summary_describes_kidney_cluster(study):
    clusters = study.table("clusters").to_pandas()
    cluster_id = clusters.set_index("code").cluster["5856"]
    summary = study.table("cluster_summaries").to_pandas().set_index("cluster").loc[cluster_id]
    assert summary["name"].startswith("End stage renal disease")
    assert summary["size"] == (clusters.cluster == cluster_id).sum()
    assert summary.groups[0] == "158 Chronic kidney disease"
    assert summary.cohesion > 0.9
