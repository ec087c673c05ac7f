"""The config sections for embeddings, clusters, comorbidities and episodes."""

from typing import Literal, Self

from pydantic import Field, model_validator

from claims_spark.config.base import ConfigSection, ExecutionMode, OneOrMany


class CooccurrenceConfig(ConfigSection):
    #: `auto` is `closest` for dated claims, and otherwise `patient`. See docs/embeddings.md#counting.
    window: Literal["auto", "closest", "sequence", "days", "patient"] = "auto"
    #: The reach of the `closest` window.
    reach_days: int = Field(365, ge=0, le=36_500)
    #: The width of the `sequence` window, in positions.
    width: int = Field(15, ge=1, le=1000)
    #: The width of the `days` window.
    window_days: int = Field(30, ge=0, le=36_500)
    #: Rarer codes are dropped.
    min_count: int = Field(5, ge=1)
    #: Whether a code pairs with itself, in the `sequence` and `days` windows.
    self_pairs: bool = False
    #: Whether equivalent ICD-9 and ICD-10 codes, and a code and its successor in ICD-10-CM, count as one condition in
    #: vectors, clusters, comorbidities and episodes.
    tie_revisions: bool = True


_OBJECTIVE_DEFAULTS = {
    "pmi": {"x_max": 30.0, "alpha": 1.0, "ridge": 0.15, "shift": 1.25, "smoothing": 0.75, "unseen_weight": 0.01},
    # PMI with the `closest` window.
    "closest": {"x_max": 100.0, "alpha": 0.75, "ridge": 1.0, "shift": 0.0, "smoothing": 1.0, "unseen_weight": 0.02},
    "glove": {"x_max": 100.0, "alpha": 0.75, "ridge": 0.4},
}


class EmbeddingConfig(ConfigSection):
    #: `false` leaves out vectors, clusters, comorbidities and episodes.
    enabled: bool = True
    #: What the vectors are fitted to. See docs/embeddings.md#fitting.
    objective: Literal["pmi", "glove"] = "pmi"
    #: The length of a vector.
    dimensions: int = Field(25, ge=2, le=1000)
    #: The most iterations of alternating least squares. The default is 8 for `glove`. For `pmi` it is 250 up to 150,000
    #: pairs, and then falls from 100 to 6 with the number of pairs.
    sweeps: int | None = Field(None, ge=1, le=1000)
    #: The count that gets full weight. The default is 100, or 30 for `pmi` under a window other than `closest`.
    x_max: float | None = Field(None, gt=0)
    #: The power of the weight. The default is 0.75, or 1 for `pmi` under a window other than `closest`.
    alpha: float | None = Field(None, ge=0)
    #: The L2 penalty. The default is 0.4 for `glove`. For `pmi` it is 1 under `closest` and otherwise 0.15, or less if
    #: the counts are sparse.
    ridge: float | None = Field(None, gt=0)
    #: A constant that is added to the `pmi` target. The default is 0 under `closest`, and otherwise 1.25.
    shift: float | None = None
    #: The power of the `pmi` marginals. The default is 1 under `closest`, and otherwise 0.75.
    smoothing: float | None = Field(None, gt=0, le=1)
    #: The weight with which `pmi` shrinks every dot product toward zero. The default is 0.02 under `closest`, and
    #: otherwise 0.01.
    unseen_weight: float | None = Field(None, ge=0)
    #: The shrinkage toward a code's ICD siblings. Try 0.6.
    prior: float = Field(0, ge=0)
    #: Whether to rotate onto the last run's vectors, and keep its cluster numbers.
    align: bool = True
    #: Where the fit runs. `auto` uses the driver up to 30 million pairs.
    engine: ExecutionMode = "auto"
    #: Whether to measure recall on held-out patients, which takes a second fit.
    masked_recall: bool = False
    #: A two-column file of pairs of codes, whose AUC is measured.
    known_pairs: str | None = None
    #: Whether to write the `patient_vectors` table.
    patient_vectors: bool = False

    def resolve_value(self, name: str, window: str) -> float:
        """Return the value of the key `name`, such as `x_max`, whose default depends on the objective and `window`."""
        defaults = _OBJECTIVE_DEFAULTS["closest" if (self.objective, window) == ("pmi", "closest") else self.objective]
        value: float | None = getattr(self, name)
        return defaults[name] if value is None else value


class ClusteringConfig(ConfigSection):
    #: The initial centroids. `auto` is `ward`, and `ccs` makes one cluster for each group.
    init: Literal["auto", "ward", "ccs", "kmeans++"] = "auto"
    #: The number of clusters. The default is twice the square root of the number of conditions, and at most a quarter
    #: of that number.
    k: int | None = Field(None, ge=2)
    #: The most iterations of k-means.
    iterations: int = Field(20, ge=1)
    #: The number of fits from other seeds. 0 skips them.
    stability_runs: int = Field(3, ge=0, le=100)
    #: Values of k to compare in `cluster_choices`.
    compare_k: OneOrMany[int] = []
    #: `driver` uses SciPy, and `cluster` uses MLlib if the session has RDDs. `auto` is `cluster` above 50 million
    #: distances, which is codes times clusters.
    engine: ExecutionMode = "auto"

    @model_validator(mode="after")
    def _validate_k(self) -> Self:
        if self.init == "ccs" and self.k:
            raise ValueError("init: ccs makes one cluster per group, so leave k out or use init: ward")
        return self


class ComorbidityConfig(ConfigSection):
    #: Whether to write `comorbidities`.
    enabled: bool = True
    #: The fewest patients that a listed pair has in common.
    min_patients: int = Field(11, ge=1)
    #: Whether to adjust for the amount of care and the ICD revision, and for age and sex where they are known.
    adjust: bool = True


class EpisodesConfig(ConfigSection):
    #: Whether to write `episodes` and `episode_costs`, which need dated claims.
    enabled: bool = True
    #: Whether an episode is about an ICD category or a cluster.
    by: Literal["category", "cluster"] = "category"
    #: A longer gap starts a new episode, unless the category is chronic.
    gap_days: int = Field(90, ge=0)
