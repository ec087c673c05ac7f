"""The codes that the report may show, and their clusters."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.embedding.cooccurrence.equivalent_codes import get_table_codes
from claims_spark.embedding.embeddings import Embeddings, Float32Array, normalize_rows
from claims_spark.report.plots import plot_clusters
from claims_spark.report.projections import project_lda, project_pca, project_tsne
from claims_spark.report.redaction import is_shareable
from claims_spark.terminology.systems.concepts import INGREDIENT
from claims_spark.terminology.systems.registry import (
    NDC,
    Code,
    format_code_label,
    format_qualified_code,
    get_code_system,
)

_MAX_CODES = 30_000
_MAX_PROJECTED_CLUSTERS = 6
# The number before the name of a CCS or CCSR group would be mistaken for a diagnosis code.
_GROUP_NUMBER = re.compile(r"^(\d+|[A-Z]{3}\d{3}) ")


@dataclass(frozen=True)
class Cluster:
    """A cluster's visible `code_rows`, with their clinical `groups` in descending order of frequency."""

    cluster_id: int
    name: str
    code_rows: list[int]
    cohesion: float
    stability: float | None
    groups: list[str]


@dataclass(frozen=True)
class EquivalentCode:
    code: Code
    description: str


@dataclass(frozen=True)
class VisibleCodes:
    """One code for each shareable condition, in descending order of `patient_counts`.

    `conditions`, `patient_counts`, `equivalent_codes` (the other shareable ones) and `cluster_ids` have one entry for
    each code. A patient count covers all the condition's codes. `omitted_count` counts the conditions beyond
    `_MAX_CODES`.
    """

    embeddings: Embeddings
    conditions: list[Code]
    patient_counts: list[int]
    equivalent_codes: list[list[EquivalentCode]]
    cluster_ids: Array
    clusters: list[Cluster]
    omitted_count: int

    @classmethod
    def from_tables(cls, embeddings: Embeddings, clusters: pa.Table, summaries: pa.Table, counts: pa.Table) -> Self:
        """Select from all `embeddings`. `counts` has the distinct `patients` of each condition."""
        patient_counts = dict(zip(get_table_codes(counts), counts["patients"].to_pylist(), strict=True))
        code_rows = _group_shareable_rows(embeddings)
        conditions = sorted(code_rows, key=lambda condition: -patient_counts[condition])[:_MAX_CODES]
        rows = [code_rows[condition][0] for condition in conditions]
        descriptions = embeddings.table["description"].fill_null("").to_pylist()
        cluster_ids = clusters["cluster"].to_numpy()[rows]
        return cls(
            embeddings=Embeddings(embeddings.table.take(pa.array(rows, pa.int64()))),
            conditions=conditions,
            patient_counts=[patient_counts[condition] for condition in conditions],
            equivalent_codes=[
                [EquivalentCode(embeddings.codes[row], descriptions[row]) for row in code_rows[condition][1:]]
                for condition in conditions
            ],
            cluster_ids=cluster_ids,
            clusters=_build_clusters(cluster_ids, summaries),
            omitted_count=len(code_rows) - len(conditions),
        )

    def __len__(self) -> int:
        return len(self.conditions)

    @cached_property
    def vectors(self) -> Float32Array:
        return normalize_rows(self.embeddings.vectors)

    @cached_property
    def labels(self) -> list[str]:
        """A distinct label for each code. One that is in two systems, such as V10, is qualified by its system."""
        labels = {code: format_code_label(*code) for code in self.embeddings.codes}
        label_counts = Counter(labels.values())
        return [label if label_counts[label] == 1 else format_qualified_code(*code) for code, label in labels.items()]

    @cached_property
    def groups(self) -> list[str]:
        return list(map(_get_group_name, self.embeddings.groups))

    @cached_property
    def descriptions(self) -> list[str]:
        rows = zip(self.embeddings.codes, self.embeddings.table["description"].to_pylist(), self.groups, strict=True)
        return [_describe_code(*row) for row in rows]

    @cached_property
    def is_diagnosis(self) -> Array:
        return np.array([get_code_system(system).code_type == "diagnoses" for system, _ in self.conditions])

    def find_rows(self, user_codes: Sequence[str], unfiltered: Embeddings) -> list[int]:
        """Return the rows of the visible conditions among `user_codes`. `unfiltered` has all codes' embeddings."""
        codes = [unfiltered.codes[row] for row in map(unfiltered.find_row, user_codes) if row is not None]
        conditions = [unfiltered.equivalent_codes.get(code, code) for code in codes]
        return [self.conditions.index(condition) for condition in conditions if condition in self.conditions]


def _group_shareable_rows(embeddings: Embeddings) -> dict[Code, list[int]]:
    """Return the rows of each condition's shareable codes: the canonical code first, then by descending frequency."""
    patient_counts = embeddings.table["patients"].fill_null(0).to_numpy()
    code_rows: dict[Code, list[int]] = defaultdict(list)
    for row in np.argsort(-patient_counts, kind="stable").tolist():
        code = embeddings.codes[row]
        if not is_shareable(patient_counts[row]):
            continue
        if code in embeddings.equivalent_codes:
            code_rows[embeddings.equivalent_codes[code]].append(row)
        else:
            code_rows[code].insert(0, row)
    return code_rows


def _get_group_name(group: str | None) -> str:
    return _GROUP_NUMBER.sub("", group or "")


def _describe_code(code: Code, description: str | None, group: str) -> str:
    """Return `description`, or `group` if that is missing or only repeats an ingredient's name."""
    system, value = code
    if system == NDC and not description and not group:
        return "A supply, or a drug that is not in FDA's directory"
    return group if not description or (system == INGREDIENT and description == value) else description


def _build_clusters(cluster_ids: Array, summaries: pa.Table) -> list[Cluster]:
    """Return the clusters in the order of their most frequent code."""
    code_rows = defaultdict(list)
    for row, cluster_id in enumerate(cluster_ids.tolist()):
        code_rows[cluster_id].append(row)
    summary_by_id = {summary["cluster"]: summary for summary in summaries.to_pylist()}
    clusters = []
    for cluster_id, rows in code_rows.items():
        summary = summary_by_id[cluster_id]
        groups = list(dict.fromkeys(map(_get_group_name, summary["groups"])))
        clusters.append(Cluster(cluster_id, summary["name"], rows, summary["cohesion"], summary["stability"], groups))
    return clusters


def plot_projections(visible: VisibleCodes, highlighted: Sequence[int], seed: int) -> dict[str, bytes]:
    """Plot the clusters of the `highlighted` rows, else of the most frequent codes, as the embedding paper does."""
    captions: dict[int, str] = {}
    for row in highlighted or range(len(visible)):
        if highlighted or len(captions) < _MAX_PROJECTED_CLUSTERS:
            captions.setdefault(int(visible.cluster_ids[row]), f"{visible.labels[row]} {visible.descriptions[row]}")
    members = np.isin(visible.cluster_ids, list(captions))
    vectors, labels = visible.vectors[members], visible.cluster_ids[members]
    return {
        "tsne": plot_clusters("Keeping neighbours close (t-SNE)", project_tsne(vectors, seed), labels, captions),
        "pca": plot_clusters("Showing most spread (PCA)", project_pca(vectors), labels, captions),
        "lda": plot_clusters("Separating clusters (LDA)", project_lda(vectors, labels), labels, captions),
    }
