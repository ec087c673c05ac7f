"""A target's cohort as a matrix, for training or applying a model outside the pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.errors import ConfigError, DataError, build_unknown_name_error
from claims_spark.outputs.reader import TableReader
from claims_spark.outputs.schemas import COHORTS, FEATURE_ROWS
from claims_spark.prediction.cohort.horizons import select_horizon_columns
from claims_spark.prediction.cohort.splits import SPLITS, UNUSED_BUCKET, Splits
from claims_spark.prediction.datasets.cohorts import Cohorts, TargetCohort
from claims_spark.prediction.datasets.shard_writer import compute_horizon_labels, mask_ineligible_labels
from claims_spark.prediction.features.extraction import FeatureRows, get_target_values
from claims_spark.storage.block_codec import read_blocks
from claims_spark.version import __version__


@dataclass(frozen=True)
class Features:
    """One row for each patient and index date of a cohort. It unpacks as `matrix, columns, labels, ids`.

    `weights` correct for censoring. `splits` has `train`, `validation` or `test`, by the first fold.
    """

    matrix: sparse.csr_matrix
    columns: list[str]
    labels: Array
    ids: Array
    index_dates: Array
    weights: Array
    splits: Array

    def __iter__(self) -> Iterator[Any]:
        return iter((self.matrix, self.columns, self.labels, self.ids))


def _name_splits(splits: Splits, buckets: Array) -> Array:
    fold = splits.folds[0]
    return np.select([np.isin(buckets, getattr(fold, split)) for split in SPLITS], SPLITS, "")


def _encode_block(
    rows: pa.RecordBatch, target: TargetCohort, splits: Splits, min_codes: int
) -> tuple[sparse.csr_array, pa.Table]:
    """Return the matrix and the other columns of the `rows` that are in the cohort of `target`."""
    encoded = target.features.encode(rows)
    labels = compute_horizon_labels(rows)[:, target.target_index]
    labels = mask_ineligible_labels(labels, encoded.category_counts, min_codes)
    buckets = splits.assign_buckets(rows)
    columns = {
        "labels": labels,
        "ids": rows["patient_id"],
        "index_dates": rows["index_date"],
        "weights": get_target_values(rows, "weights")[:, target.target_index],
        "splits": _name_splits(splits, buckets),
    }
    indices = np.flatnonzero(~np.isnan(labels) & (buckets != UNUSED_BUCKET))
    return encoded.matrix[indices], pa.table(columns).take(indices)


def _read_cohorts(reader: TableReader) -> Cohorts:
    stage = reader.manifest.stages.get("cohort")
    # Working tables are not migrated between releases.
    if stage is None or stage.release != __version__:
        raise DataError(f"{reader.root} has no current feature rows: run `claims-spark run cohort`")
    return Cohorts.from_table(reader.table(COHORTS))


def read_features(reader: TableReader, target_name: str, horizon_days: int | None) -> Features:
    """Read the cohort of `target_name` into memory, sorted by patient id and index date."""
    cohorts = _read_cohorts(reader)
    targets = {target.name: target for target in cohorts.targets}
    if reason := reader.facts("cohort")["skipped"].get(target_name):
        raise DataError(reason)
    if target_name not in targets:
        raise build_unknown_name_error("target", target_name, targets)
    if horizon_days is not None and horizon_days not in cohorts.horizons:
        raise ConfigError(f"horizon_days is {horizon_days}, but the study's horizons are {cohorts.horizons}")
    target = targets[target_name]
    (directory,) = reader.get_directories(FEATURE_ROWS)
    batches = (block.to_record_batch() for block in read_blocks(directory, FeatureRows) if len(block.rows))
    encoded = [
        _encode_block(select_horizon_columns(rows, horizon_days), target, cohorts.splits, cohorts.min_codes)
        for rows in batches
    ]
    table = pa.concat_tables([columns for _, columns in encoded])
    order = pc.sort_indices(table, [("ids", "ascending"), ("index_dates", "ascending")]).to_numpy()
    # MLflow accepts SciPy's matrix classes, but not its array classes.
    matrix = sparse.csr_matrix(sparse.vstack([matrix for matrix, _ in encoded], "csr")[order])
    arrays = {name: table[name].to_numpy()[order] for name in table.column_names}
    return Features(matrix, list(target.features.names), **arrays)
