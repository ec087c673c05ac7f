"""The latest value of each common lab test, and its change from the previous one."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import NO_DAY, Array, group_indices_by_key
from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import ConfigError, DataError
from claims_spark.prediction.features.base import FeatureFamily, HistorySnapshot, ReasonSplit, TrainingSample
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.prediction.features.lab_columns import LatestResults, extract_lab_columns
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS, round_significant
from claims_spark.records.population import Population
from claims_spark.terminology.systems.registry import format_code_label, parse_code_token

#: The tests that the feature rows carry, and those of them that get columns.
_MAX_CANDIDATE_TESTS = 200
_MAX_TESTS = 100
#: The fractions of patients beyond the knots on each side of the median.
_TAIL_FRACTIONS = np.array([0.3, 0.2, 0.1, 0.05, 0.01])
_KNOT_DIGITS = 3
_CHANGE_TAIL_FRACTION = 0.1


@dataclass(frozen=True)
class LabReason:
    """The reason key of a test's value. Its text follows the description of the code `token`."""

    token: str


def _compute_upper_quantiles(values: Array, tail_fractions: Array) -> list[float]:
    """Return rounded quantiles of `values`, each with at least MIN_SHARED_PATIENTS values at or above it."""
    tail_counts = np.maximum(np.ceil(tail_fractions * len(values)).astype(np.int64), MIN_SHARED_PATIENTS)
    return [round_significant(value, _KNOT_DIGITS) for value in np.sort(values)[-tail_counts].tolist()]


@dataclass(frozen=True)
class LabFeature:
    """The encoding of one test. The field names are stored, and none is a count.

    One column says that there is a result, so that a missing test differs from every value. A number has a column for
    each interval between `knots`, which are quantiles of the training patients. That column grows from 0 to 1 as the
    value crosses the interval away from the `median`, so an outlier saturates, and a linear model can fit a threshold
    on either side. A change is divided by `change_scale`.
    """

    token: str
    unit: str
    median: float = 0
    knots: tuple[float, ...] = ()
    change_scale: float = 0
    is_qualitative: bool = False

    def fit(self, results: LatestResults) -> Self:
        """Fit to `results`, which has one result for each training patient with the test."""
        fitted = replace(self, is_qualitative=bool((~results.is_numeric).sum() >= MIN_SHARED_PATIENTS))
        values = results.value[results.is_numeric]
        if len(values) >= 2 * MIN_SHARED_PATIENTS:
            median, *upper = _compute_upper_quantiles(values, np.append(0.5, _TAIL_FRACTIONS))
            lower = [0.0 - knot for knot in _compute_upper_quantiles(-values, _TAIL_FRACTIONS)]
            fitted = replace(fitted, median=median, knots=tuple(sorted({*lower, median, *upper})))
        changes = np.abs(results.compute_changes())
        changes = changes[changes > 0]
        if len(changes) >= 2 * MIN_SHARED_PATIENTS:
            fitted = replace(
                fitted, change_scale=_compute_upper_quantiles(changes, np.array([_CHANGE_TAIL_FRACTION]))[0]
            )
        return fitted

    @property
    def label(self) -> str:
        return format_code_label(*parse_code_token(self.token))

    @property
    def _intervals(self) -> list[tuple[float, float]]:
        """The ends of each interval between knots, the one nearer to the median first."""
        return [(low, high) if low >= self.median else (high, low) for low, high in pairwise(self.knots)]

    @property
    def names(self) -> list[str]:
        labels = [
            "result",
            *(f"value {'above' if end > start else 'below'} {start:g}" for start, end in self._intervals),
        ]
        labels += ["rise", "fall"] if self.change_scale else []
        labels += ["negative", "positive grade"] if self.is_qualitative else []
        return [f"{label} of {self.token}" for label in labels]

    def encode(self, results: LatestResults) -> Array:
        """Return a matrix with a row for each of `results` and a column for each of `names`."""
        value = np.where(results.is_numeric, results.value, self.median)
        columns = [
            np.ones(len(value)),
            *(np.clip((value - start) / (end - start), 0, 1) for start, end in self._intervals),
        ]
        if self.change_scale:
            change = np.nan_to_num(results.compute_changes()) / self.change_scale
            columns += [np.clip(change, 0, 2), np.clip(-change, 0, 2)]
        if self.is_qualitative:
            grade = np.where(results.is_numeric, 0, results.value)
            columns += [~results.is_numeric & (grade == 0), np.sqrt(grade)]
        return np.column_stack(columns)


@dataclass(frozen=True)
class LabFamily(FeatureFamily):
    """The most frequent `tests`. Monitoring notices one that a feed lacks, or whose values change their scale."""

    name = "labs"
    tests: tuple[LabFeature, ...]

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        tests = population.lab_tests[:_MAX_CANDIDATE_TESTS]
        return cls(tuple(LabFeature(test.token, test.unit) for test in tests)) if tests else None

    def validate_population(self, population: Population) -> None:
        if self.tests and not population.lab_tests:
            raise ConfigError("this model uses lab results, and needs a source with source.value")
        unit_by_token = {test.token: test.unit for test in population.lab_tests}
        for test in self.tests:
            if test.unit and (unit := unit_by_token.get(test.token)) and unit != test.unit:
                raise DataError(
                    f"this model uses the lab test {test.label} in {test.unit}, but these results are in {unit}: "
                    "convert source.value and source.unit with source.derive, or train the model again"
                )

    def extract(self, snapshot: HistorySnapshot) -> dict[str, pa.Array]:
        return extract_lab_columns(self.unit_by_token, snapshot)

    @property
    def unit_by_token(self) -> dict[str, str]:
        return {test.token: test.unit for test in self.tests}

    def _read_results(self, rows: pa.RecordBatch) -> LatestResults:
        return LatestResults.from_rows(rows, [test.token for test in self.tests])

    def fit(self, sample: TrainingSample) -> Self:
        rows = pa.RecordBatch.from_pydict(
            {name: sample.rows[name].combine_chunks() for name in sample.rows.column_names}
        )
        results = self._read_results(rows)
        # A patient has a row for each index date, all with the same `draw`, and counts once.
        patient = rows["draw"].dictionary_encode().indices.to_numpy()
        results = results.select(
            np.unique(results.test * np.int64(len(rows)) + patient[results.row], return_index=True)[1]
        )
        groups = sorted(
            group_indices_by_key(results.test), key=lambda group: (-len(group[1]), self.tests[group[0]].token)
        )
        del groups[_MAX_TESTS:]
        min_patients = max(sample.config.min_patients, MIN_SHARED_PATIENTS)
        tests = (
            self.tests[test].fit(results.select(indices)) for test, indices in groups if len(indices) >= min_patients
        )
        return replace(self, tests=tuple(tests))

    def omit(self, inputs: Collection[str]) -> Self:
        omitted = set(inputs)
        return replace(self, tests=tuple(test for test in self.tests if omitted.isdisjoint([test.token, *test.names])))

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [name for test in self.tests for name in test.names]

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> sparse.csr_array:
        results = self._read_results(rows)
        offsets = np.cumsum([0, *(len(test.names) for test in self.tests)])
        entries = [(np.zeros(0, np.float32), np.zeros(0, np.int64), np.zeros(0, np.int64))]
        for test, indices in group_indices_by_key(results.test):
            matrix = self.tests[test].encode(results.select(indices))
            result, column = np.nonzero(matrix)
            entries.append((matrix[result, column], results.row[indices[result]], offsets[test] + column))
        values, row, column = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, (row, column)), shape=(len(rows), offsets[-1]))

    def explain(self, categories: Sequence[str]) -> Sequence[LabReason]:
        return [LabReason(test.token) for test in self.tests for _ in test.names]

    def split_reasons(
        self, rows: pa.RecordBatch, codes: ResolvedCodes, categories: Sequence[str]
    ) -> Iterator[ReasonSplit]:
        """Credit the presence of a test's code to its result, so that the test is named once."""
        results = self._read_results(rows)
        for test, indices in group_indices_by_key(results.test):
            if (token := self.tests[test].token) in categories:
                has_result = np.bincount(results.row[indices], minlength=len(rows))[:, None]
                yield ReasonSplit(token, [LabReason(token)], sparse.csr_array(has_result.astype(np.float32)))

    def describe_reason(self, reason: LabReason, rows: pa.RecordBatch, indices: Array) -> list[str]:
        selected = rows.take(indices)
        unit = self.unit_by_token[reason.token]
        index_days = selected["index_date"].cast(pa.int32()).fill_null(NO_DAY).to_numpy()
        results = LatestResults.from_rows(selected, [reason.token])
        phrases = dict(zip(results.row.tolist(), results.format_results(unit, index_days), strict=True))
        return [phrases.get(row, "not measured") for row in range(len(selected))]
