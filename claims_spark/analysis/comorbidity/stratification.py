"""Strata of similar patients, and the expected patient count of a pair of codes under independence.

A stratum is a range of ages, a sex, a band of the record's condition count, and a band of its ICD-10 fraction. There
are too many strata to count each pair in, so only single codes are counted, and pairs are standardized indirectly.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array, find_distinct_pairs, group_indices_by_key
from claims_spark.embedding.cooccurrence.equivalent_codes import get_table_codes
from claims_spark.embedding.cooccurrence.vocabulary import OUT_OF_VOCABULARY, Vocabulary
from claims_spark.records import demographics
from claims_spark.records.history import NO_SEX, Events, EventsAndAttributes
from claims_spark.terminology.gem_crosswalk import get_icd_version

# Patients are counted by year of age, up to 100 and over, and by sex. Unknown is the first value of each.
_AGE_COUNT = 102
# Neighboring years are then merged until a stratum is large enough, but never across the start of one of these bands.
_AGE_BAND_STARTS = np.array([0, 2, 5, 10, 15, *range(20, 100, 10)])
# A stratum of n patients absorbs 1/n of a true association.
_MIN_STRATUM_PATIENTS = 20
# The cost of testing pairs grows with the strata, so adults' years of age add at most this many. Children's diagnoses
# change from year to year, and their strata are as small as _MIN_STRATUM_PATIENTS allows.
_MAX_ADULT_STRATA = 1000
_ADULT_AGE = 20
_SEX_COUNT = 3
# The minimum condition count of each band but the first, whose records hold no pair. The ratio is about 1.25.
_SIZE_BANDS = np.unique(np.rint(2 * 1.25 ** np.arange(28)))
# The maximum ICD-10 fraction of each band. The last band is for records that are entirely in ICD-10.
_ICD10_BANDS = np.array([0, 0.04, 0.12, 0.28, 0.5, 0.72, 0.88, 0.96, 1 - 1e-9, 1])
_SHAPE = (len(_SIZE_BANDS) + 1, len(_ICD10_BANDS), _SEX_COUNT, _AGE_COUNT)
_STRATUM_COUNT = int(np.prod(_SHAPE))
_CODES_PER_TILE = 1024


def _assign_icd10_bands(events: Events) -> Array:
    version_by_code = np.array([get_icd_version(system) or 0 for system, _ in get_table_codes(events.codes)], np.int8)
    versions = version_by_code[events.code]
    icd9_counts = np.bincount(events.patient[versions == 9], minlength=events.patient_count)
    icd10_counts = np.bincount(events.patient[versions == 10], minlength=events.patient_count)
    return np.searchsorted(_ICD10_BANDS, icd10_counts / np.maximum(icd9_counts + icd10_counts, 1))


def _assign_strata(history: EventsAndAttributes, sizes: Array, age_date: date | None) -> Array:
    attributes = demographics.resolve_demographics(history.people, age_date, history.events)
    # An unknown age is negative, and so has index 0.
    age_index = np.clip(attributes.age + 1, 0, _AGE_COUNT - 1)
    size_band = np.searchsorted(_SIZE_BANDS, sizes, side="right")
    coordinates = (size_band, _assign_icd10_bands(history.events), attributes.sex - NO_SEX, age_index)
    return np.asarray(np.ravel_multi_index(coordinates, _SHAPE))


@dataclass(frozen=True)
class StratumCounts:
    """The `patients` with each `code` in each `stratum`.

    By stratum, `population` counts all patients, and `squared_sizes` sums the squares of their code counts.
    """

    code: Array
    stratum: Array
    patients: Array
    population: Array
    squared_sizes: Array


def count_strata(
    vocabulary: Vocabulary, age_date: date | None, history: EventsAndAttributes
) -> Iterator[StratumCounts]:
    events = history.events
    code_indices = vocabulary.get_indices(events.tokens)[events.code]
    is_counted = code_indices != OUT_OF_VOCABULARY
    patient, code = find_distinct_pairs(events.patient[is_counted], code_indices[is_counted])
    sizes = np.bincount(patient, minlength=events.patient_count)
    strata = _assign_strata(history, sizes, age_date)
    flat_indices, patients = np.unique(code.astype(np.int64) * _STRATUM_COUNT + strata[patient], return_counts=True)
    yield StratumCounts(
        code=flat_indices // _STRATUM_COUNT,
        stratum=flat_indices % _STRATUM_COUNT,
        patients=patients,
        population=np.bincount(strata[sizes > 0], minlength=_STRATUM_COUNT),
        squared_sizes=np.bincount(strata, sizes**2, _STRATUM_COUNT).astype(np.int64),
    )


def _merge_ages(population: Array) -> sparse.csr_array:
    """Return a 0/1 matrix from the strata by year of age, of sizes `population`, to the merged ones that hold pairs."""
    size_band = np.unravel_index(np.arange(_STRATUM_COUNT), _SHAPE)[0]
    occupied = np.flatnonzero((population > 0) & (size_band > 0))
    group, age_index = np.divmod(occupied, _AGE_COUNT)
    bands = group * _AGE_COUNT + np.searchsorted(_AGE_BAND_STARTS, age_index - 1, side="right")
    min_adults = max(_MIN_STRATUM_PATIENTS, population[occupied].sum() // _MAX_ADULT_STRATA)
    is_start = np.zeros(len(occupied), np.bool_)
    for _, indices in group_indices_by_key(bands):
        min_size = min_adults if age_index[indices[0]] > _ADULT_AGE else _MIN_STRATUM_PATIENTS
        sizes = population[occupied[indices]]
        size, remaining = 0, sizes.sum()
        for index, added in zip(indices, sizes, strict=True):
            if index == indices[0] or min(size, remaining) >= min_size:
                is_start[index], size = True, 0
            size += added
            remaining -= added
    ones = np.ones(len(occupied), np.int64)
    return sparse.csr_array((ones, (occupied, np.cumsum(is_start) - 1)), (_STRATUM_COUNT, is_start.sum()))


@dataclass(frozen=True)
class Strata:
    """The strata whose records can hold a pair. `prevalences` has a row for each code, with its prevalence p in each.

    With v = p (1 - p), two independent codes have the covariance `coupling` * v_a * v_b within a stratum. That is
    Hajek's approximation. It is negative where all records have one size, since one code then displaces another,
    and it rises with the variance of the sizes. `variation` is, for each code, the sum of v over all patients.
    """

    prevalences: sparse.csr_array
    population: Array
    coupling: Array
    variation: Array

    @classmethod
    def from_counts(cls, blocks: Iterable[StratumCounts], code_count: int) -> Self:
        patients = sparse.csr_array((code_count, _STRATUM_COUNT), dtype=np.int64)
        population, squared_sizes = np.zeros(_STRATUM_COUNT, np.int64), np.zeros(_STRATUM_COUNT, np.int64)
        for block in blocks:
            patients += sparse.csr_array((block.patients, (block.code, block.stratum)), patients.shape)
            population += block.population
            squared_sizes += block.squared_sizes

        merge_matrix = _merge_ages(population)
        population, squared_sizes = population @ merge_matrix, squared_sizes @ merge_matrix
        prevalences = (patients @ merge_matrix).astype(np.float64)
        prevalences.sort_indices()
        prevalences.data /= population[prevalences.indices]
        variances = prevalences - prevalences * prevalences

        # Var(size) = sum of v + sum over a != b of Cov(a, b), which gives the coupling.
        size_variance = squared_sizes / population - prevalences.sum(axis=0) ** 2
        total = variances.sum(axis=0)
        products = total**2 - (variances * variances).sum(axis=0)
        coupling = np.divide(size_variance - total, products, out=np.zeros(len(population)), where=products > 0)
        return cls(prevalences, population, coupling, variances @ population)

    def _compute_terms(self, codes: Array) -> Array:
        """Return a row for each of `codes`: p in each stratum, and then v in each."""
        prevalences = self.prevalences[codes].toarray()
        return np.hstack([prevalences, prevalences * (1 - prevalences)])

    def compute_expected(self, a: Array, b: Array) -> Array:
        """Return, for each pair, the sum over strata of N (p_a p_b + coupling v_a v_b)."""
        weights = np.concatenate([self.population, self.population * self.coupling])
        expected = np.zeros(len(a))
        codes_b, inverse_b = np.unique(b, return_inverse=True)
        for tile_b, pairs_in_tile in group_indices_by_key(inverse_b // _CODES_PER_TILE):
            first = tile_b * _CODES_PER_TILE
            terms_b = self._compute_terms(codes_b[first : first + _CODES_PER_TILE]) * weights
            for _, indices in group_indices_by_key(a[pairs_in_tile] // _CODES_PER_TILE):
                pairs = pairs_in_tile[indices]
                codes_a, inverse_a = np.unique(a[pairs], return_inverse=True)
                rows_b, pair_rows = np.unique(inverse_b[pairs] - first, return_inverse=True)
                expected[pairs] = (self._compute_terms(codes_a) @ terms_b[rows_b].T)[inverse_a, pair_rows]
        return expected
