"""Code counts over the training patients, and the audit for codes that are proxies of a target."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, find_distinct_pairs
from claims_spark.prediction.cohort.splits import SINGLE_FOLD, Splits
from claims_spark.prediction.features.code_index import get_category_token
from claims_spark.prediction.features.concept_columns import find_hidden_codes
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import FeatureRows, get_labels

COUNT_KEYS = pa.schema({"column": pa.int32()})


def build_count_schema(target_count: int) -> pa.Schema:
    names = ["patients", *(f"{prefix}{index}" for prefix in ("at_risk", "cases") for index in range(target_count))]
    return pa.schema(dict.fromkeys(names, pa.int64()))


def select_training_rows(splits: Splits, block: FeatureRows) -> pa.RecordBatch:
    """Return the rows that features are fitted to: the same eight buckets, however many folds there are."""
    rows = block.to_record_batch()
    return rows.take(np.flatnonzero(np.isin(splits.assign_buckets(rows), SINGLE_FOLD.train)))


def count_training_patients(features: FeatureEncoder, splits: Splits, block: FeatureRows) -> Iterator[pa.Table]:
    """Yield the sums of `TrainingCounts` for each non-empty column of `features`, and for all rows.

    With several index dates, a patient counts once in `patients` and once for each date in the other sums.
    """
    rows = select_training_rows(splits, block)
    labels = get_labels(rows)
    matrix = features.encode(rows).matrix
    indicators = np.column_stack([np.ones(len(rows)), ~np.isnan(labels), labels > 0])
    sums = np.vstack([matrix.T @ indicators, indicators.sum(axis=0)]).astype(np.int64)
    ids = rows["patient_id"].dictionary_encode()
    entry_patients = np.repeat(ids.indices.to_numpy(), np.diff(matrix.indptr))
    sums[:-1, 0] = np.bincount(find_distinct_pairs(entry_patients, matrix.indices)[1], minlength=matrix.shape[1])
    sums[-1, 0] = len(ids.dictionary)
    columns = np.flatnonzero(sums[:, 0])
    yield pa.table([columns, *sums[columns].T], names=[*COUNT_KEYS.names, *build_count_schema(labels.shape[1]).names])


def sample_training_rows(splits: Splits, fraction: float, block: FeatureRows) -> Iterator[pa.Table]:
    """Yield the rows of a `fraction` of the training patients, without their ids."""
    rows = select_training_rows(splits, block)
    # The patients with the lowest hashes may have been moved to the test set.
    indices = np.flatnonzero(rows["draw"].to_numpy() >= 1 - fraction)
    unused = [name for name in ("patient_id", "upcoming") if name in rows.schema.names]
    yield pa.table(rows).drop_columns(unused).take(indices)


def merge_training_samples(samples: list[pa.Table]) -> Iterator[pa.Table]:
    """Yield the rows of all `samples` as one table, in an order that is independent of the partitioning."""
    yield pa.concat_tables(samples).sort_by([("draw", "ascending"), ("index_date", "ascending")]).combine_chunks()


@dataclass(frozen=True)
class TrainingCounts:
    """Counts for each column of `features`, and then the totals. `at_risk` and `cases` have a column per target."""

    features: FeatureEncoder
    patients: Array
    at_risk: Array
    cases: Array

    @classmethod
    def from_sums(cls, features: FeatureEncoder, target_count: int, sums: pa.Table) -> "TrainingCounts":
        names = build_count_schema(target_count).names
        dense = np.zeros((len(features.names) + 1, len(names)), np.int64)
        dense[sums["column"].to_numpy()] = np.column_stack([sums[name].to_numpy() for name in names])
        return cls(features, dense[:, 0], dense[:, 1 : 1 + target_count], dense[:, 1 + target_count :])

    @property
    def patients_by_token(self) -> dict[str, int]:
        counts = zip(self.features.names, self.patients.tolist(), strict=False)
        return {token: count for token, count in counts if count}

    def compute_known_fraction(self, features: FeatureEncoder) -> float:
        """Return the fraction of the patients' categories and packages for which `features` has a column."""
        concepts = self.features.concepts.concepts
        counts = self.patients_by_token
        tokens = [token for token in counts if token == get_category_token(token) and token not in concepts]
        patient_counts = np.array([counts[token] for token in tokens], np.int64)
        return features.compute_known_fraction(pa.array(tokens, pa.string()), patient_counts)


@dataclass(frozen=True)
class CodeProxy:
    """A code, the training `patients` at risk who have it, and its precision and recall as a rule for the target."""

    token: str
    patients: int
    precision: float
    recall: float


def find_code_proxies(
    counts: TrainingCounts, target_index: int, hidden: set[str], min_patients: int
) -> list[CodeProxy]:
    """Return the codes whose precision is at least halfway from the prevalence to 1, by descending number of cases.

    A full-length code is returned only if its category is not, and a package only if its ingredients are not. A concept
    that includes a `hidden` code is not returned.
    """
    at_risk, cases = counts.at_risk[:, target_index], counts.cases[:, target_index]
    precision = cases / np.maximum(at_risk, 1)
    is_proxy = (precision >= (1 + precision[-1]) / 2) & (at_risk >= min_patients)
    columns = {counts.features.names[column]: column for column in np.flatnonzero(is_proxy[:-1])}
    concepts = counts.features.concepts
    omitted = {token for code in find_hidden_codes(concepts, hidden) for token in concepts.get_concepts(code)} | hidden
    proxies = []
    for token, column in sorted(columns.items(), key=lambda item: -cases[item[1]]):
        category = get_category_token(token)
        parents = {category, *concepts.get_ingredients(token)} - {token}
        if category not in omitted and parents.isdisjoint(columns):
            proxies.append(CodeProxy(token, int(at_risk[column]), precision[column], cases[column] / cases[-1]))
    return proxies
