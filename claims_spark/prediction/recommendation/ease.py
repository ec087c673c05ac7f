"""A linear autoencoder (EASE), which ridge-regresses a category on the other categories and codes, age and sex.

One matrix inverse solves all the regressions.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.config.prediction import PredictionConfig
from claims_spark.embedding import evaluation
from claims_spark.prediction.cohort.splits import Splits
from claims_spark.prediction.features.base import TrainingSample
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.features.families.codes import CodePresenceFamily
from claims_spark.prediction.features.families.demographics import DemographicsFamily
from claims_spark.prediction.features.selection import TrainingCounts, select_training_rows

MAX_CODE_COLUMNS = 3000
#: The Gram matrix is summed in this many row partitions, one for each task.
GRAM_PARTITION_COUNT = 16
_REGULARIZATION_GRID = (10, 100, 1000, 10_000)
#: A partition's index and rows.
GramPartition = tuple[int, sparse.csr_array]


def select_features(counts: TrainingCounts, min_patients: int) -> FeatureEncoder:
    """Return an encoder of the most frequent categories, codes and ingredients, and of age and sex."""
    concepts = counts.features.concepts
    sample = TrainingSample(PredictionConfig(min_patients=min_patients), pa.table({}), counts.patients_by_token)
    family = CodePresenceFamily(concepts=concepts).fit(sample)
    frequencies = dict(zip(family.categories + family.codes, family.frequencies, strict=True))
    tokens = [token for token in frequencies if token not in concepts.groups and not concepts.get_ingredients(token)]
    # The sort is stable, so a code is never selected without its category.
    frequent = set(sorted(tokens, key=lambda token: -frequencies[token])[:MAX_CODE_COLUMNS])
    categories = tuple(token for token in family.categories if token in frequent)
    codes = tuple(token for token in family.codes if token in frequent)
    counts_by_column = tuple(frequencies[token] for token in categories + codes)
    family = replace(family, categories=categories, codes=codes, frequencies=counts_by_column)
    return FeatureEncoder((family, DemographicsFamily()))


def get_parent_columns(features: FeatureEncoder) -> Array:
    """Return the column of each full-length code's category. Any other column is its own parent."""
    columns = np.arange(len(features.names))
    return np.where(columns < len(features.categories + features.codes), features.reason_indices, columns)


def compute_gram_partitions(features: FeatureEncoder, feature_rows: FeatureRows) -> Iterator[tuple[int, GramPartition]]:
    """Yield the partitions of the co-occurrence counts of a block's training patients."""
    matrix = features.encode(select_training_rows(Splits(), feature_rows)).matrix.astype(np.int32)
    gram = (matrix.T @ matrix).tocsr()
    for index in range(GRAM_PARTITION_COUNT):
        yield index, (index, gram[index::GRAM_PARTITION_COUNT])


def sum_gram_partitions(partitions: list[GramPartition]) -> Iterator[GramPartition]:
    yield partitions[0][0], sum((rows for _, rows in partitions[1:]), partitions[0][1])


def assemble_gram(partitions: list[GramPartition], size: int) -> Array:
    gram = np.zeros((size, size))
    for index, rows in partitions:
        gram[index::GRAM_PARTITION_COUNT] = rows.toarray()
    return gram


def sample_code_sets(
    features: FeatureEncoder, split: str, fraction: float, feature_rows: FeatureRows
) -> Iterator[evaluation.PatientCodeSets]:
    """Yield the encoded rows of a `fraction` of the patients in `split`."""
    patients = feature_rows.to_record_batch()
    is_selected = Splits().is_in_split(split, patients) & (patients["draw"].to_numpy() < fraction)
    selected = patients.filter(pa.array(is_selected))
    yield evaluation.PatientCodeSets(selected["draw"].to_numpy(), features.encode(selected).matrix)


@dataclass(frozen=True)
class Regressions:
    """Each matrix has a row for each input and a column for each outcome.

    The effect of a full-length code is its weight plus its category's. `standard_errors` are those of the `effects`.
    """

    intercepts: Array
    weights: Array
    effects: Array
    standard_errors: Array

    @classmethod
    def solve(
        cls, gram: Array, outcomes: Array, parents: Array, regularization: float, patient_count: int
    ) -> "Regressions":
        """Regress each of the columns `outcomes` on all the others, except those of which it is the parent."""
        counts = np.diag(gram)
        # Centering leaves the intercept unpenalized. Otherwise a code that most patients have would stand in for it.
        centered = gram - np.outer(counts, counts) / patient_count
        inverse = np.linalg.inv(centered + regularization * np.eye(len(gram)))
        weights = np.zeros((len(gram), len(outcomes)), np.float32)
        for index, outcome in enumerate(outcomes):
            # With P as the inverse, the regressions of the columns S on the rest are -P[:, S] @ inv(P[S, S]).
            excluded = np.flatnonzero(parents == outcome)
            coefficients = np.linalg.solve(inverse[np.ix_(excluded, excluded)], 1.0 * (excluded == outcome))
            weights[:, index] = -inverse[:, excluded] @ coefficients
            weights[excluded, index] = 0
        columns = np.arange(len(gram))
        is_code = parents != columns
        scales = np.diag(inverse) + is_code * (inverse[parents, parents] + 2 * inverse[columns, parents])
        # An outcome's variance among an input's patients is about its prevalence there, or overall if that is greater.
        rates = np.maximum(gram[:, outcomes] / np.maximum(counts, 1)[:, None], counts[outcomes] / patient_count)
        variances = np.minimum(rates, 0.25) * scales[:, None]
        intercepts = (counts[outcomes] - counts @ weights) / patient_count
        return cls(
            intercepts.astype(np.float32), weights, weights + is_code[:, None] * weights[parents], np.sqrt(variances)
        )

    def compute_squared_error(self, records: sparse.csr_array, outcomes: Array) -> float:
        batches = (records[rows] for rows in evaluation.split_row_batches(np.arange(records.shape[0]), len(outcomes)))
        errors = (batch @ self.weights + self.intercepts - batch[:, outcomes].toarray() for batch in batches)
        return sum(float(np.square(error).sum(dtype=np.float64)) for error in errors)


@dataclass(frozen=True)
class MaskedRecords:
    """Records that each lack one of their `outcomes`, whose index among those is in `masked`."""

    matrix: sparse.csr_array
    outcomes: Array
    masked: Array

    @classmethod
    def from_records(cls, records: sparse.csr_array, outcomes: Array, parents: Array, seed: int) -> "MaskedRecords":
        present = records[:, outcomes]
        rows = np.flatnonzero(np.diff(present.indptr))
        present.sort_indices()
        offsets = np.random.default_rng(seed).integers(np.diff(present.indptr)[rows])
        masked = present.indices[present.indptr[rows] + offsets]
        matrix = records[rows]
        matrix.data[parents[matrix.indices] == np.repeat(outcomes[masked], np.diff(matrix.indptr))] = 0
        return cls(matrix, outcomes, masked)

    def compute_recall(self, weights: Array, intercepts: Array, top_k: int) -> dict[str, float]:
        """Return how often the masked outcome is in the `top_k` absent ones, by record and by outcome. Ties lose."""
        if not len(self.masked):
            return {}
        hits = []
        for rows in evaluation.split_row_batches(np.arange(len(self.masked)), len(self.outcomes)):
            scores = self.matrix[rows] @ weights + intercepts
            scores[self.matrix[rows][:, self.outcomes].nonzero()] = -np.inf
            hits.append((scores >= scores[np.arange(len(rows)), self.masked[rows], None]).sum(axis=1) <= top_k)
        is_hit = np.concatenate(hits)
        mask_counts = np.bincount(self.masked)
        recalls = np.bincount(self.masked, is_hit)[mask_counts > 0] / mask_counts[mask_counts > 0]
        return {"micro": float(is_hit.mean()), "macro": float(recalls.mean())}


def fit_regressions(
    gram: Array, outcomes: Array, parents: Array, patient_count: int, validation: sparse.csr_array
) -> Regressions:
    """Return the regressions whose regularization has the least squared error on `validation`."""
    candidates = (Regressions.solve(gram, outcomes, parents, each, patient_count) for each in _REGULARIZATION_GRID)
    return min(candidates, key=lambda fit: fit.compute_squared_error(validation, outcomes))
