"""Helpers that write shards and read feature rows in the stages' formats."""

import numpy as np
import pandas as pd
from scipy import sparse

from claims_spark.config.targets import Target
from claims_spark.prediction.cohort.labels import Outcome
from claims_spark.prediction.cohort.splits import SINGLE_FOLD, SPLITS
from claims_spark.prediction.datasets.batches import TrainingBatch, serialize_batch
from claims_spark.prediction.datasets.shard_reader import Shard
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import ExtractionPlan, FeatureRows, build_feature_rows
from claims_spark.prediction.features.families.codes import CodePresenceFamily
from claims_spark.prediction.features.families.custom import CustomFamily, CustomFeature
from claims_spark.prediction.features.families.utilization import UtilizationFamily, list_utilization_features
from claims_spark.records.history import ForecastHistory
from claims_spark.storage import parquet
from claims_spark.storage.block_codec import read_blocks
from claims_spark.storage.path import StoragePath


def write_shard(path, dense, labels):
    file = StoragePath.parse(path)
    batch = TrainingBatch(
        sparse.csr_array(dense.astype(np.float32)), np.reshape(labels, (len(dense), -1)).astype(np.float32)
    )
    parquet.write_file(serialize_batch(batch), file)
    return Shard.from_file(file)


def _read_stage_blocks(results, stage, table, record_type):
    return read_blocks(results.root / results.manifest.stages[stage].directory / table, record_type)


def read_stored_histories(results):
    return list(_read_stage_blocks(results, "ingest", "histories", ForecastHistory))


def build_rows_by_patient(results, window, target=(), seed=0, inputs=()):
    """Return by patient ID the feature row that `window` yields, with every utilization feature."""
    families = [CodePresenceFamily(), CustomFamily(tuple(map(CustomFeature, inputs)))]
    if window.forecast:
        days = window.forecast.lookback_days
        families.append(UtilizationFamily(days, list_utilization_features(days, ["inpatient", "office"], True)))
    outcomes = [Outcome(Target(name="target", codes=["given as tokens"]), target)]
    plan = ExtractionPlan([window], outcomes, seed, features=FeatureEncoder(tuple(families)), keeps_ineligible=True)
    blocks = [block for history in read_stored_histories(results) for block in build_feature_rows(plan, history)]
    return {row["patient_id"]: row for block in blocks for row in block.rows.to_pylist()}


def read_stored_feature_rows(results):
    """Return the cohort stage's feature rows as one DataFrame."""
    return pd.concat(block.rows.to_pandas() for block in _read_stage_blocks(results, "cohort", "profiles", FeatureRows))


def get_bucket_split(bucket):
    """Return the split of `bucket` in the single-fold layout."""
    return next(split for split in SPLITS if bucket in getattr(SINGLE_FOLD, split))


def read_patient_splits(results):
    """Return by patient ID the split that the cohort stage assigned."""
    return read_stored_feature_rows(results).set_index("patient_id")["slice"].map(get_bucket_split).to_dict()
