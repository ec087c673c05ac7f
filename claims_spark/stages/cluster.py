"""The `cluster` stage: k-means on the conditions' unit vectors."""

from dataclasses import dataclass

import numpy as np

from claims_spark.analysis.clustering import diagnostics, kmeans
from claims_spark.analysis.clustering.kmeans import Labels, Points
from claims_spark.config.analysis import ClusteringConfig
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.embedding.embeddings import Embeddings, normalize_rows
from claims_spark.errors import ConfigError
from claims_spark.outputs.schemas import CLUSTER_CHOICES, CLUSTER_SUMMARIES, CLUSTERS, EMBEDDINGS
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage
from claims_spark.stages.embed import EMBED

# Up to this many point-to-centroid distances, an iteration on the driver is faster than a Spark job.
_MAX_DRIVER_DISTANCES = 50_000_000


@dataclass(frozen=True)
class ClusterSettings:
    clustering: ClusteringConfig
    seed: int


@dataclass(frozen=True)
class ClusterSummary:
    init: str
    engine: str
    k: int
    inertia: float
    stability: float | None


def _initialize_centroids(settings: ClusteringConfig, conditions: Embeddings, points: Points, seed: int) -> Points:
    for k in filter(None, [settings.k, *settings.compare_k]):
        if not 2 <= k < len(points):
            raise ConfigError(
                f"clustering: k is {k}, but must be from 2 to {len(points) - 1}, one fewer than the codes with vectors"
            )
    if settings.init == "ccs":
        if len(set(conditions.groups) - {None}) < 2:
            raise ConfigError("clustering.init: ccs needs codes from two or more groups; give `groupings`, or use ward")
        return kmeans.compute_group_centroids(points, conditions.groups)
    k = settings.k or kmeans.get_default_k(len(points))
    if settings.init == "kmeans++":
        return kmeans.sample_plus_plus_centroids(points, k, seed)
    return kmeans.compute_ward_centroids(points, k)


def _read_previous_labels(context: StageContext[ClusterSettings], embeddings: Embeddings) -> Labels | None:
    previous = context.read_previous_table(CLUSTERS.name) if context.get_summary(EMBED).aligned else None
    if previous is None:
        return None
    label_by_code = dict(zip(Vocabulary(previous).codes, previous["cluster"].to_pylist(), strict=True))
    return np.array([label_by_code.get(code, kmeans.NEW_POINT) for code in embeddings.codes])


def run_cluster(context: StageContext[ClusterSettings]) -> ClusterSummary:
    settings, seed = context.settings.clustering, context.settings.seed
    embeddings = Embeddings(context.read_table(EMBEDDINGS.name))
    conditions = embeddings.conditions
    points: Points = normalize_rows(conditions.vectors).astype(np.float64)
    centroids = _initialize_centroids(settings, conditions, points, seed)
    is_large = len(points) * len(centroids) > _MAX_DRIVER_DISTANCES
    is_distributed = settings.engine == "cluster" or (settings.engine == "auto" and is_large)
    mllib = context.engine.get_lloyd(settings.iterations) if is_distributed else None
    lloyd = mllib or kmeans.build_scipy_lloyd(settings.iterations)
    context.set_status("k-means")
    labels = kmeans.fit_clusters(points, centroids, lloyd, _read_previous_labels(context, conditions))

    context.set_status("measuring stability")
    cosines = diagnostics.compute_centroid_cosines(points, labels)
    stability = None
    if settings.stability_runs:
        stability = diagnostics.compute_stability(points, labels, settings.stability_runs, seed, settings.iterations)
    code_columns = {name: embeddings.table[name] for name in ("system", "code", "description", "patients", "same_as")}
    rows = embeddings.condition_indices
    context.write_small_table(CLUSTERS, code_columns | {"cluster": labels[rows], "cosine": cosines[rows]})
    context.write_small_table(CLUSTER_SUMMARIES, diagnostics.summarize_clusters(conditions, labels, cosines, stability))
    if settings.compare_k:
        choices = diagnostics.compare_k(points, settings.compare_k, seed, settings.iterations)
        context.write_small_table(CLUSTER_CHOICES, choices)
    return ClusterSummary(
        init="ward" if settings.init == "auto" else settings.init,
        engine="mllib" if mllib else "scipy",
        k=len(np.unique(labels)),
        inertia=kmeans.compute_inertia(points, labels),
        stability=None if stability is None else float(stability[labels].mean()),
    )


CLUSTER = Stage(
    name="cluster",
    version=5,
    get_settings=lambda config: ClusterSettings(config.clustering, config.seed),
    run=run_cluster,
    summary=ClusterSummary,
    tables=(CLUSTERS, CLUSTER_SUMMARIES, CLUSTER_CHOICES),
    reads=(EMBEDDINGS.name,),
    summaries=(EMBED.name,),
    is_enabled=lambda config: config.embedding.enabled,
)
