"""Cluster diagnostics: names, cohesion, stability, and metrics for choosing k."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from claims_spark.analysis.clustering import kmeans
from claims_spark.analysis.clustering.kmeans import Labels, Points
from claims_spark.embedding.embeddings import Embeddings, normalize_rows
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS
from claims_spark.terminology.systems.registry import format_code_label, format_qualified_code, get_code_system

_CODES_IN_NAME = 2
# A drug, a test or a procedure names a cluster before a diagnosis only if it has this many times the patients.
_DIAGNOSIS_WEIGHT = 4
# The trailing clauses that only qualify a description. Any other comma is part of the condition's name.
_QUALIFIERS = re.compile(
    r", (unspecified|not |no |nos\b|nec\b|with(out)? |type |uncomplicated|initial |subsequent |sequela|delivered"
    r"|antepartum|episode of care|so stated|(site|part|organism|stage) (not |unspecified)).*",
    re.IGNORECASE,
)
_MAX_SILHOUETTE_POINTS = 10_000
_STABILITY_RUNS_PER_CHOICE = 2


@dataclass(frozen=True)
class _Member:
    """A code in a cluster, with the columns that the `embeddings` table has for it."""

    system: str
    code: str
    description: str | None
    group: str | None
    patients: int | None

    @property
    def is_shareable(self) -> bool:
        """Whether enough patients have the code for it to appear in a shareable table."""
        return self.patients is not None and self.patients >= MIN_SHARED_PATIENTS

    @property
    def naming_priority(self) -> tuple[bool, int]:
        """Whether the code has words to be named by, as an unlisted NDC does not, and its weighted patient count."""
        weight = _DIAGNOSIS_WEIGHT if get_code_system(self.system).code_type == "diagnoses" else 1
        return self.short_name != format_qualified_code(self.system, self.code), weight * (self.patients or 0)

    @property
    def short_name(self) -> str:
        """The description without its qualifiers. Without one it is a procedure's group, or else the code itself."""
        if self.description:
            return _QUALIFIERS.sub("", self.description)
        is_procedure = get_code_system(self.system).code_type == "procedures"
        return self.group if is_procedure and self.group else format_code_label(self.system, self.code)


def _compute_best_jaccard(labels: Labels, other_labels: Labels) -> NDArray[np.float64]:
    """Return, for each cluster in `labels`, its highest Jaccard index with a cluster of `other_labels`."""
    intersections = kmeans.count_overlaps(labels, other_labels)
    unions = intersections.sum(axis=1)[:, None] + intersections.sum(axis=0) - intersections
    return np.asarray((intersections / np.maximum(unions, 1)).max(axis=1))


def compute_stability(points: Points, labels: Labels, runs: int, seed: int, iterations: int) -> NDArray[np.float64]:
    """Return how well each cluster reappears when k-means starts at random instead, from 0 to 1, by label.

    That is the cluster's Jaccard index with its best match in a run, averaged over `runs` runs.
    """
    k = len(np.unique(labels))
    jaccard_by_run = []
    for run in range(1, runs + 1):
        centroids = kmeans.sample_plus_plus_centroids(points, k, seed + run)
        other_labels = kmeans.fit_clusters(points, centroids, kmeans.build_scipy_lloyd(iterations))
        jaccard_by_run.append(_compute_best_jaccard(labels, other_labels))
    return np.asarray(np.mean(jaccard_by_run, axis=0))


def compute_centroid_cosines(points: Points, labels: Labels) -> NDArray[np.float64]:
    """Return the cosine of each of the unit `points` with the centroid of its cluster."""
    centroids = normalize_rows(kmeans.compute_means(points, labels))
    # Labels can have gaps, and there is a centroid only for each label in use.
    _, centroid_indices = np.unique(labels, return_inverse=True)
    return np.asarray((points * centroids[centroid_indices]).sum(axis=1))


def _build_cluster_name(members: Sequence[_Member]) -> str:
    """Return the first two distinct short names of `members`, joined, or "Rare codes" if there are no members."""
    ranked_members = sorted(members, key=lambda member: member.naming_priority, reverse=True)
    distinct_names = list(dict.fromkeys(member.short_name for member in ranked_members))
    return "; ".join(distinct_names[:_CODES_IN_NAME]) if members else "Rare codes"


def summarize_clusters(
    embeddings: Embeddings, labels: Labels, cosines: NDArray[Any], stabilities: NDArray[Any] | None
) -> list[dict[str, Any]]:
    """Return the rows of the `cluster_summaries` table, one for each cluster.

    `cosines` is the result of `compute_centroid_cosines`, and `stabilities` that of `compute_stability` or None.
    A row's `patients` are those of its most common code. Its `groups` descend by size, with ties in first-seen order.
    """
    code_rows = embeddings.table.select(["system", "code", "description", "group", "patients"]).to_pylist()
    summaries = []
    for cluster in np.unique(labels).tolist():
        member_rows = np.flatnonzero(labels == cluster)
        members = [_Member(**code_rows[row]) for row in member_rows]
        members.sort(key=lambda member: member.patients or 0, reverse=True)
        # The table is shareable, so a rare code must not show in a name or a list of groups.
        shareable_members = [member for member in members if member.is_shareable]
        group_counts = Counter(member.group for member in shareable_members if member.group)
        summary = {
            "cluster": cluster,
            "name": _build_cluster_name(shareable_members),
            "size": len(members),
            "cohesion": float(cosines[member_rows].mean()),
            "stability": None if stabilities is None else float(stabilities[cluster]),
            "groups": [group for group, _ in group_counts.most_common()],
            "patients": members[0].patients,
        }
        summaries.append(summary)
    return summaries


def compare_k(points: Points, choices: Sequence[int], seed: int, iterations: int) -> list[dict[str, Any]]:
    """Return the rows of the `cluster_choices` table: the inertia, silhouette and stability for each k in `choices`.

    The stability is a mean over points, so a large cluster counts for more than a small one.
    """
    from sklearn.metrics import silhouette_score

    sample_size = min(len(points), _MAX_SILHOUETTE_POINTS)
    lloyd = kmeans.build_scipy_lloyd(iterations)
    rows = []
    for k in choices:
        labels = kmeans.fit_clusters(points, kmeans.compute_ward_centroids(points, k), lloyd)
        stability = compute_stability(points, labels, _STABILITY_RUNS_PER_CHOICE, seed, iterations)[labels].mean()
        inertia = kmeans.compute_inertia(points, labels)
        silhouette = silhouette_score(points, labels, sample_size=sample_size, random_state=seed)
        rows.append({"k": k, "inertia": inertia, "silhouette": silhouette, "stability": stability})
    return rows
