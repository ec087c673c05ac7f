"""Parsing of all the codes of one batch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import NO_DAY, Array, BoolArray, DayArray
from claims_spark.ingest.inference.code_columns import DIAGNOSES, CodeColumn
from claims_spark.ingest.inference.parse_plan import IcdVersionEvidence, SourcePlan
from claims_spark.ingest.parsing import codes
from claims_spark.ingest.parsing.codes import CodeFormat, ParsedCode
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, split_codes
from claims_spark.ingest.rejected_values import RejectedValues
from claims_spark.sources.raw_batch import RawBatch
from claims_spark.terminology.systems.registry import format_code_token, get_code_system

# The outcome of a string is the index of a code, or one of these negative values.
_EMPTY = -1
_REJECTIONS = {codes.MASKED: -2, codes.INVALID: -3, codes.UNDECIDED: -4}
_NON_CODES = {"": _EMPTY} | _REJECTIONS
_BEFORE_CUTOVER, _AFTER_CUTOVER, _UNDATED = _ERAS = range(3)


def _get_tokens_by_era(parsed: ParsedCode, icd_version: IcdVersionEvidence) -> tuple[str, str, str]:
    """Return for each era the token of `parsed`, or else its rejection reason, which is "" for a missing value."""
    tokens = [format_code_token(code) for code in parsed.codes]
    if len(tokens) <= 1:
        token = tokens[0] if tokens else parsed.reason or ""
        return token, token, token
    systems = [system for system, _ in parsed.codes]
    if icd_version.only_system not in systems:
        return tokens[0], tokens[1], codes.UNDECIDED
    observed = tokens[systems.index(icd_version.only_system)]
    return (observed, observed, observed) if icd_version.is_conclusive else (tokens[0], tokens[1], observed)


@lru_cache(maxsize=64)
def _get_token_parser(
    code_format: CodeFormat, version: int, icd_version: IcdVersionEvidence
) -> Callable[[str], tuple[str, str, str]]:
    parse = codes.get_code_parser(code_format, version)
    return lru_cache(maxsize=2**18)(lambda string: _get_tokens_by_era(parse(string), icd_version))


@dataclass(frozen=True)
class _ColumnCodes:
    """The row index, the string and the outcome of each code in one column. `rows` is None if each row has one."""

    column: CodeColumn
    rows: Array | None
    strings: DictionaryColumn
    outcomes: Array

    def get_rows(self, indices: Array) -> Array:
        return indices if self.rows is None else self.rows[indices]

    def count_by_row(self, mask: BoolArray) -> Array:
        """Return each row's number of codes under `mask`. Every row has at least one string."""
        return mask if self.rows is None else np.bincount(self.rows, mask).astype(np.int32)


class RowCodes:
    """The codes of a batch, with each row's number of code values, of non-empty ones and of valid ones."""

    def __init__(self, batch: RawBatch, plan: SourcePlan, days: DayArray) -> None:
        self._icd_version = plan.icd_version
        self._outcomes_by_token = defaultdict(count().__next__, _NON_CODES)
        formats = plan.files[batch.file_index].code_formats
        self._columns = [self._parse_column(batch, column, formats[column.name], days) for column in plan.columns.codes]

        self.value_counts = np.zeros(len(batch), np.int32)
        self.filled_counts = np.zeros(len(batch), np.int32)
        self._code_counts = np.zeros(len(batch), np.int32)
        self.has_diagnosis = np.zeros(len(batch), np.bool_)
        for parsed in self._columns:
            self.value_counts += parsed.count_by_row(np.ones(len(parsed.outcomes), np.bool_))
            self.filled_counts += parsed.count_by_row(parsed.outcomes != _EMPTY)
            code_counts = parsed.count_by_row(parsed.outcomes >= 0)
            self._code_counts += code_counts
            if parsed.column.role == DIAGNOSES:
                self.has_diagnosis |= code_counts.astype(np.bool_, copy=False)
        self.has_code = self._code_counts > 0

    def _parse_strings(self, strings: list[str], code_format: CodeFormat, version: int) -> Array:
        """Return the outcome of each of `strings` in each era."""
        tokens = chain.from_iterable(map(_get_token_parser(code_format, version, self._icd_version), strings))
        return np.fromiter(map(self._outcomes_by_token.__getitem__, tokens), np.int32).reshape(-1, len(_ERAS))

    def _parse_column(
        self, batch: RawBatch, column: CodeColumn, code_format: CodeFormat, days: DayArray
    ) -> _ColumnCodes:
        rows, values = split_codes(batch.get_column(column.name), [get_code_system(name) for name in column.systems])
        selection = slice(None) if rows is None else rows
        strings = values.strings
        versions = [codes.NO_VERSION]
        indices = values.indices
        if column.version:
            version_column = DictionaryColumn.from_arrow(batch.get_column(column.version))
            versions = sorted(set(map(codes.parse_icd_version, version_column.strings))) or versions
            offsets = version_column.map(lambda string: versions.index(codes.parse_icd_version(string)), np.int32)
            indices = indices + offsets[selection] * len(strings)
        outcomes = np.concatenate([self._parse_strings(strings, code_format, version) for version in versions])
        if (outcomes == outcomes[:, :1]).all():
            return _ColumnCodes(column, rows, values, outcomes[:, 0].take(indices))
        eras = np.where(days == NO_DAY, _UNDATED, days >= codes.ICD10_CUTOVER_DAY)[selection]
        return _ColumnCodes(column, rows, values, outcomes.take(indices * len(_ERAS) + eras))

    def reject_invalid(self, usable: BoolArray, rejected_values: RejectedValues) -> None:
        for parsed in self._columns:
            rejected = np.flatnonzero(parsed.outcomes < _EMPTY)
            rejected = rejected[usable[parsed.get_rows(rejected)]]
            for reason, outcome in _REJECTIONS.items():
                indices = rejected[parsed.outcomes[rejected] == outcome]
                if len(indices):
                    strings = parsed.strings.dictionary.take(parsed.strings.indices[indices])
                    rejected_values.add(parsed.get_rows(indices), parsed.column.name, reason, 1, strings)

    def count_leading_codes(self) -> Array:
        """Return the number of each row's codes that precede those of the last role, such as `other_codes`."""
        counts = np.zeros(len(self.has_code), np.int16)
        for parsed in self._columns:
            if parsed.column.role != self._columns[-1].column.role:
                counts += parsed.count_by_row(parsed.outcomes >= 0)
        return counts

    def build_token_lists(self) -> pa.Array:
        """Return each row's dictionary-encoded code tokens in column order, which puts its first diagnosis first."""
        offsets = np.zeros(len(self.has_code) + 1, np.int32)
        np.cumsum(self._code_counts, out=offsets[1:])
        outcomes = np.empty(offsets[-1], np.int32)
        next_indices = offsets[:-1].copy()
        for parsed in self._columns:
            is_code = parsed.outcomes >= 0
            if parsed.rows is None:
                destinations = next_indices[is_code]
            else:
                rows = parsed.rows[is_code]
                destinations = next_indices[rows] + np.arange(len(rows)) - np.searchsorted(rows, rows)
            outcomes[destinations] = parsed.outcomes[is_code]
            next_indices += parsed.count_by_row(is_code)
        tokens = pa.array(list(self._outcomes_by_token)[len(_NON_CODES) :], pa.string())
        return pa.ListArray.from_arrays(offsets, pa.DictionaryArray.from_arrays(outcomes, tokens, safe=False))
