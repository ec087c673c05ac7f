"""Evaluate the config's row conditions, which `keep`, `drop`, `reversal.when` and setting rules share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial, reduce

import numpy as np

from claims_spark.common.arrays import BoolArray
from claims_spark.config.sources import InputConfig, RowCondition, SourceConfig
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, is_missing
from claims_spark.sources.column_matching import match_columns
from claims_spark.sources.raw_batch import RawBatch, RowError


def match_value(value: str, patterns: Sequence[str]) -> bool:
    """Return True if `value` matches one of `patterns`, ignoring case, leading zeros and a trailing `.0`.

    The empty pattern matches every missing value. A wildcard matches none, so `*` means any filled value.
    """
    if is_missing(value):
        return any(pattern.casefold() in ("", value.casefold()) for pattern in patterns)
    normalized = _normalize(value)
    return any(fnmatchcase(normalized, _normalize(pattern)) for pattern in patterns if pattern)


def _normalize(value: str) -> str:
    return value.casefold().removesuffix(".0").lstrip("0")


def match_rows(condition: RowCondition, batch: RawBatch) -> BoolArray:
    """Return a mask of the rows of `batch` that have one of the listed values under every key of `condition`.

    A key with a wildcard is satisfied by any column that it matches. An absent column counts as empty.
    """
    mask = np.ones(len(batch), np.bool_)
    for column_pattern, patterns in condition.items():
        names = match_columns([column_pattern], batch.table.column_names)
        has_value = np.full(len(batch), not names and "" in patterns)
        for name in names:
            column = DictionaryColumn.from_arrow(batch.get_column(name))
            has_value |= column.map(partial(match_value, patterns=patterns), np.bool_)
        mask &= has_value
    return mask


def _match_any(conditions: Sequence[RowCondition], batch: RawBatch) -> BoolArray:
    masks = (match_rows(condition, batch) for condition in conditions)
    return reduce(np.logical_or, masks, np.zeros(len(batch), np.bool_))


def mark_rows(config: InputConfig, batch: RawBatch) -> Iterator[RawBatch]:
    """Yield `batch` with `is_kept` and `is_reversal` updated by the row conditions of `config`."""
    is_selected = ~_match_any(config.drop, batch)
    if config.keep:
        is_selected &= _match_any(config.keep, batch)
    # The fields of a malformed row are empty. It is kept here so that it is rejected and counted later.
    kept = batch.is_kept & (is_selected | (batch.errors != RowError.NONE))
    reversal_conditions = config.reversal_conditions if isinstance(config, SourceConfig) else []
    yield replace(batch, is_kept=kept, is_reversal=batch.is_reversal | _match_any(reversal_conditions, batch))
