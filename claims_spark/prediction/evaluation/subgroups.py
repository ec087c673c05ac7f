"""Partitions of a cohort into named groups, for metrics, calibration and cost totals."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, find_distinct_pairs
from claims_spark.prediction.features.attributes import get_number_column_name, get_string_column_name, list_attributes
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS, round_significant

ALL, AGE, SEX, ENROLLMENT = "all", "age", "sex", "enrollment"
MISSING, OTHER = "(missing)", "(other)"
_AGE_BANDS = {"0-17": 0, "18-44": 18, "45-64": 45, "65-79": 65, "80+": 80}
# The first month of each band, with the fewest days that so many calendar months have.
_ENROLLMENT_BANDS = {0: 0, 3: 89, 6: 181, 12: 365}
_SEXES = {"f": "female", "m": "male"}
# A column is binned if this fraction of its values are numbers, and it has more distinct ones than a coded column.
_MIN_NUMERIC_FRACTION = 0.9
_MAX_CODED_VALUES = 12
_BIN_QUANTILES = (0.2, 0.4, 0.6, 0.8)
_EDGE_DIGITS = 3
_MAX_LEVELS = 200


@dataclass(frozen=True)
class Dimension:
    """A partition of rows by one `column`: by the lower `edges` of its bins, or else by its lowercase `levels`.

    `labels` names each bin or level. Any other value is in the group OTHER, and a row without one in MISSING.
    """

    name: str
    column: str
    labels: tuple[str, ...]
    edges: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()

    @classmethod
    def from_attribute(cls, name: str, rows: pa.Table) -> Self:
        """Fit to the attribute `name` of `rows`. A value is a level only if it names no small group of patients."""
        strings = rows[get_string_column_name(name)].combine_chunks()
        numbers = rows[get_number_column_name(name)].to_numpy()
        # A number with a leading zero is a code, such as a postal code.
        is_code = pc.any(pc.match_substring_regex(strings, r"^0\d")).as_py()
        numbers = numbers[~np.isnan(numbers)]
        is_numeric = not is_code and len(numbers) >= _MIN_NUMERIC_FRACTION * (len(strings) - strings.null_count)
        if is_numeric and len(np.unique(numbers)) > _MAX_CODED_VALUES:
            return cls._from_quantiles(name, numbers)
        encoded = pc.utf8_lower(strings).dictionary_encode()
        indices = encoded.indices.fill_null(-1).to_numpy()
        _, patients = np.unique(rows["draw"].to_numpy(), return_inverse=True)
        counts = np.bincount(find_distinct_pairs(patients[indices >= 0], indices[indices >= 0])[1])
        frequent = np.flatnonzero(counts >= MIN_SHARED_PATIENTS)
        ranked = sorted(zip((-counts[frequent]).tolist(), encoded.dictionary.take(frequent).to_pylist(), strict=True))
        levels = tuple(sorted(level for _, level in ranked[:_MAX_LEVELS]))
        # Of several spellings of a level, the one that sorts first is its label.
        spellings = {value.lower(): value for value in sorted(strings.drop_null().unique().to_pylist(), reverse=True)}
        labels = tuple(spellings.get(level, level) for level in levels)
        return cls(name, get_string_column_name(name), labels, levels=levels)

    @classmethod
    def _from_quantiles(cls, name: str, numbers: Array) -> Self:
        # A value that many rows share, such as 0, ends a bin: the next one begins at the first value above it.
        above = np.append(np.unique(numbers)[1:], np.inf)
        starts = above[np.searchsorted(np.unique(numbers), np.quantile(numbers, _BIN_QUANTILES, method="lower"))]
        edges = sorted({round_significant(start, _EDGE_DIGITS) for start in starts[np.isfinite(starts)].tolist()})
        edges = edges or [float(numbers.max())]
        names = [np.format_float_positional(edge, trim="-") for edge in edges]
        labels = (f"under {names[0]}", *(f"{low} to under {high}" for low, high in pairwise(names)), f"{names[-1]}+")
        return cls(name, get_number_column_name(name), labels, edges=(-np.inf, *edges))

    @property
    def groups(self) -> tuple[str, ...]:
        return (*self.labels, OTHER, MISSING)

    def assign_groups(self, rows: pa.Table) -> "Grouping":
        values = rows[self.column].combine_chunks()
        if self.edges:
            indices = np.searchsorted(self.edges, values.cast(pa.float64()).fill_null(0).to_numpy(), "right") - 1
        else:
            levels = pa.array(self.levels, pa.string())
            indices = pc.index_in(pc.utf8_lower(values.cast(pa.string())), levels).fill_null(len(levels)).to_numpy()
        is_missing = values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        return Grouping(self.name, self.groups, np.where(is_missing, len(self.groups) - 1, indices).astype(np.int16))


@dataclass(frozen=True)
class Grouping:
    """The index in `groups` of each row."""

    dimension: str
    groups: tuple[str, ...]
    indices: Array

    def format_subgroup(self, index: int) -> str:
        """Return the name of a group in the `subgroup` column of `metrics`."""
        group = self.groups[index]
        if self.dimension == SEX and group in _SEXES.values():
            return group
        return f"{self.dimension} {group}" if self.dimension == AGE else f"{self.dimension} = {group}"


def get_grouping_columns(attributes: Iterable[str]) -> list[str]:
    """Return the columns of the feature rows that `fit_dimensions` reads, where they are present."""
    getters = (get_string_column_name, get_number_column_name)
    return ["draw", "age", "sex", "enrolled_days", *(get_name(name) for name in attributes for get_name in getters)]


def list_grouping_columns(rows: pa.RecordBatch) -> list[str]:
    """Return the grouping columns that the feature `rows` have, with those of all of their attributes."""
    return [name for name in get_grouping_columns(list_attributes(rows.schema)) if name in rows.schema.names]


def _fit_enrollment(enrolled_days: Array) -> Dimension:
    """Return the bands of enrollment. Only the look-back is counted, so the last band that it reaches is open."""
    bands = {month: days for month, days in _ENROLLMENT_BANDS.items() if days <= enrolled_days.max(initial=0)}
    labels = (*(f"{first}-{stop - 1} months" for first, stop in pairwise(bands)), f"{max(bands)}+ months")
    return Dimension(ENROLLMENT, "enrolled_days", labels, edges=tuple(bands.values()))


def fit_dimensions(rows: pa.Table) -> list[Dimension]:
    """Return the age, the sex, the length of enrollment and each attribute of `rows`, if any row has a value of it."""
    dimensions = [
        Dimension(AGE, "age", tuple(_AGE_BANDS), edges=tuple(_AGE_BANDS.values())),
        Dimension(SEX, "sex", tuple(_SEXES.values()), levels=tuple(_SEXES)),
        *([_fit_enrollment(rows["enrolled_days"].to_numpy())] if "enrolled_days" in rows.column_names else []),
        *(Dimension.from_attribute(name, rows) for name in list_attributes(rows.schema)),
    ]
    # An attribute replaces the built-in dimension of the same name.
    return list({item.name: item for item in dimensions if rows[item.column].null_count < len(rows)}.values())
