"""Distributed ranking of scores, within each horizon."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, BoolArray, group_indices_by_key, mark_run_starts

# Scores are binned into logarithmic bands, 64 for each power of two, so that band ranges can be ranked in parallel.
_BANDS_PER_OCTAVE = 64
# The bands run from 2^40, which no amount reaches, down to a probability of 2^-40.
_MAX_LOG2_SCORE = 40
# A horizon's last band holds the unranked patients, who share the last rank.
_LAST_BAND = 2 * _MAX_LOG2_SCORE * _BANDS_PER_OCTAVE
BANDS_PER_HORIZON = _LAST_BAND + 1


@dataclass(frozen=True)
class ScoredPatients:
    """The scores of one block of `patients`, which are their feature rows with the column `is_explainable`.

    `rows` has `predicted`, `band`, `flags` and the scores of all patients, for one horizon after another. `band_sizes`
    counts them by band, and `forecasts` is as in `CostForecasts`.
    """

    patients: pa.Table
    rows: pa.Table
    band_sizes: Array
    forecasts: pa.Table


@dataclass(frozen=True)
class BandSizesOnly:
    band_sizes: Array


def compute_bands(predicted: Array, is_ranked: BoolArray | bool = True) -> Array:
    """Return the band of each of `predicted`, which has a row for each horizon. In a row, higher values come first."""
    log_distance = _MAX_LOG2_SCORE - np.log2(np.maximum(predicted, np.finfo(float).tiny))
    bands = np.clip(log_distance * _BANDS_PER_OCTAVE, 0, _LAST_BAND - 1).astype(np.int64)
    return np.where(is_ranked, bands, _LAST_BAND) + np.arange(len(predicted))[:, None] * BANDS_PER_HORIZON


def _find_run_starts(is_start: BoolArray) -> Array:
    """Return, for each element, the index at which its run starts."""
    return np.maximum.accumulate(np.where(is_start, np.arange(len(is_start)), 0))


@dataclass(frozen=True)
class RankPlan:
    """The partition that ranks each band, and the number of patients in its horizon's higher-scoring bands."""

    partition_count: int
    partition_by_band: Array
    patients_above: Array

    @classmethod
    def from_band_sizes(cls, blocks: Iterable[BandSizesOnly], horizon_count: int, rows_per_task: int) -> "RankPlan":
        sizes = sum((block.band_sizes for block in blocks), np.zeros(horizon_count * BANDS_PER_HORIZON, np.int64))
        partition_by_band = (np.cumsum(sizes) - sizes) // rows_per_task
        above = np.cumsum(sizes.reshape(horizon_count, -1), axis=1).ravel() - sizes
        return cls(int(partition_by_band.max()) + 1, partition_by_band, above)

    @property
    def ranked_count(self) -> int:
        return int(self.patients_above[_LAST_BAND])

    def count_patients_above(self, predicted: Array) -> Array:
        """Return the ranked patients in higher bands than each of `predicted`, which has a row for each horizon."""
        return np.asarray(self.patients_above[compute_bands(predicted)])

    def partition_rows(self, rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        for partition_index, indices in group_indices_by_key(self.partition_by_band[rows["band"].to_numpy()]):
            yield partition_index, rows.take(indices)

    def assign_ranks(self, tables: list[pa.Table]) -> Iterator[pa.Table]:
        """Yield one partition's rows with their `rank`. 1 is the highest score, and ties have equal ranks."""
        order = [("band", "ascending"), ("predicted", "descending"), ("patient_id", "ascending")]
        rows = pa.concat_tables(tables).sort_by(order)
        bands = rows["band"].to_numpy()
        starts_band = mark_run_starts(bands)
        # A null rank would come first in Spark's order, which is the top of a user's list.
        starts_tie = mark_run_starts(rows["predicted"].to_numpy()) & (bands % BANDS_PER_HORIZON != _LAST_BAND)
        above_in_band = _find_run_starts(starts_band | starts_tie) - _find_run_starts(starts_band)
        yield rows.append_column("rank", pa.array(1 + self.patients_above[bands] + above_in_band))
