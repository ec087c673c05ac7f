"""The proxy audit of the inputs other than a code's presence: custom columns, utilization, demographics and the rest.

Every threshold of every input column is tested. The rows on one side are a proxy if they nearly equal the cases.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.prediction.features.encoder import FeatureEncoder

# Inputs are scaled to lie mostly between 0 and 2.
_BINS_PER_UNIT = 64
_BIN_COUNT = 4 * _BINS_PER_UNIT
# Some extreme threshold of any useful number is precise, so a threshold must also hold this fraction of the cases.
_MIN_RECALL_OF_THRESHOLD = 0.25
# A rare target keeps precision low. Youden's J of 0.7 is a ROC-AUC of 0.85 from one binary feature.
_MIN_YOUDEN_INDEX = 0.7
# Thousands of thresholds are tried, so one must exceed the prevalence by this many standard errors.
_MIN_Z_SCORE = 5
# The cases of an amount are the rows above this quantile of it.
_HIGH_AMOUNT_QUANTILE = 0.9


@dataclass(frozen=True)
class InputProxy:
    """The training rows on one side of a threshold of the input `column`.

    `input` is what the column is derived from: a custom column, a category's token, or the column itself. `condition`
    names the column and the side. `patients` rows at risk meet it, with this `precision` and `recall` for the cases.
    """

    input: str
    column: str
    condition: str
    patients: int
    precision: float
    recall: float


def _build_indicators(labels: Array, is_amount: bool) -> Array:
    """Return an indicator column of the rows at risk, and one of the cases."""
    at_risk = ~np.isnan(labels)
    threshold = np.quantile(labels[at_risk], _HIGH_AMOUNT_QUANTILE) if is_amount and at_risk.any() else 0
    return np.column_stack([at_risk, labels > threshold]).astype(np.float64)


def _map_columns_to_inputs(features: FeatureEncoder) -> dict[str, str]:
    """Return the input of each column that shares one with other columns."""
    pairs = zip(features.names, features.reason_indices.tolist(), strict=True)
    inputs = {name: features.categories[reason] for name, reason in pairs if 0 <= reason < len(features.categories)}
    return inputs | {name: column.name for column in features.custom_features for name in column.names}


class ProxyAudit:
    """The non-zero entries of a sample of training rows, binned by input column and value."""

    def __init__(self, features: FeatureEncoder, sample: pa.RecordBatch) -> None:
        first_column = len(features.categories + features.codes)
        matrix = features.encode(sample).matrix[:, first_column:]
        bins = np.ceil(matrix.data * _BINS_PER_UNIT).clip(0, _BIN_COUNT - 1).astype(np.int64)
        flat_indices = matrix.indices.astype(np.int64) * _BIN_COUNT + bins
        is_used = np.bincount(flat_indices) > 0
        self._names = features.names[first_column:]
        self._inputs = _map_columns_to_inputs(features)
        self._column = np.flatnonzero(is_used) // _BIN_COUNT
        arrays = (np.ones(len(flat_indices), np.float32), np.cumsum(is_used)[flat_indices] - 1, matrix.indptr)
        self._membership = sparse.csr_array(arrays, shape=(len(sample), len(self._column)))

    def _count_upper_tails(self, indicators: Array) -> Array:
        """Return for each bin the sums of `indicators` over the rows in that bin and the higher ones of its column."""
        counts = self._membership.T @ indicators
        cumulative = np.cumsum(counts, axis=0)
        column_ends = np.searchsorted(self._column, self._column, side="right") - 1
        return np.asarray(cumulative[column_ends] - cumulative + counts)

    def find_proxies(self, labels: Array, is_amount: bool, min_patients: int) -> list[InputProxy]:
        """Return the proxies of the target with `labels`: for each input, the threshold that separates best."""
        indicators = _build_indicators(labels, is_amount)
        totals = indicators.sum(axis=0)
        if not 0 < totals[1] < totals[0]:
            return []
        upper = self._count_upper_tails(indicators)
        rows, cases = np.concatenate([upper, totals - upper]).T
        column, is_upper = np.tile(self._column, 2), np.arange(len(rows)) < len(upper)
        is_indicator = np.bincount(self._column)[column] == 1

        prevalence = totals[1] / totals[0]
        precision, recall = cases / np.maximum(rows, 1), cases / totals[1]
        youden_index = recall - (rows - cases) / (totals[0] - totals[1])
        z_score = (precision - prevalence) * np.sqrt(rows / (prevalence * (1 - prevalence)))
        is_precise = (precision >= (1 + prevalence) / 2) & (is_indicator | (recall >= _MIN_RECALL_OF_THRESHOLD))
        is_significant = (rows >= min_patients) & (z_score >= _MIN_Z_SCORE)
        is_proxy = (is_precise | (youden_index >= _MIN_YOUDEN_INDEX)) & is_significant
        proxies: dict[str, InputProxy] = {}
        for index in np.flatnonzero(is_proxy)[np.argsort(-youden_index[is_proxy], kind="stable")]:
            sides = ("absent", "present") if is_indicator[index] else ("low values", "high values")
            name = self._names[column[index]]
            metrics = int(rows[index]), float(precision[index]), float(recall[index])
            proxy = InputProxy(self._inputs.get(name, name), name, f"{name}: {sides[int(is_upper[index])]}", *metrics)
            proxies.setdefault(proxy.input, proxy)
        return list(proxies.values())
