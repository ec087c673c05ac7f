"""The stored format of a model's metadata. A change to `STORED` needs a new format version and a migration."""

import copy
import json
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import pytest

from claims_spark.errors import DataError
from claims_spark.prediction.models.serialization import read_metadata, write_metadata
from claims_spark.storage.path import StoragePath

RATE = {"values": [0.5], "age_factors": [1.0], "dispersion": [1.5, 2.0], "is_fraction": True}
SERIES = {"dimension": "source", "name": "claims", "rate": RATE, "paid_rate": None, "quartiles": [1.0, 2.0, 3.0]}
STORED: dict[str, Any] = {
    "format": 4,
    "model_id": "585-logistic-0123456789",
    "model": "logistic",
    "target": {
        "name": "585",
        "codes": ["585"],
        "recurrent": True,
        "setting": ["inpatient"],
        "cost_above": None,
        "cost": None,
        "death": False,
        "unplanned": True,
        "cap": None,
        "trend": None,
    },
    "features": [
        {
            "family": "codes",
            "version": 2,
            "categories": ["icd9cm:250"],
            "codes": ["icd9cm:25000"],
            "hidden": ["icd9cm:585"],
            "icd_version": 9,
            "frequencies": [30, 20],
            "concepts": {"sources": ["drugs"], "rows": [{"concepts": ["ingredient:a"], "codes": ["ndc:1"]}]},
        },
        {"family": "demographics", "version": 2, "reference_ages": [20, 60]},
        {"family": "code_details", "version": 1, "lookback_days": 300},
        {"family": "risk_scores", "version": 1, "indices": ["charlson", "elixhauser"]},
        {
            "family": "utilization",
            "version": 2,
            "counts_fills": False,
            "lookback_days": 300,
            "measures": [{"quantity": "active months", "setting": "", "days": 300}],
        },
        {
            "family": "custom",
            "version": 1,
            "columns": [{"name": "risk", "levels": [], "values": [1.0, 2.0], "ranks": [0.25, 0.75]}],
        },
    ],
    "settings": {"max_depth": 2},
    "min_codes": 2,
    "forecast": {
        "index_date": ["2011-12-31", "2012-12-31"],
        "index_event": None,
        "test_from": "2012-12-31",
        "lookback_days": 300,
        "gap_days": 7,
        "horizon_days": [90, 180],
        "run_out_days": 30,
        "allowed_gap_days": 40,
    },
    "population": {"min_age": 65, "max_age": 90, "sex": "F", "codes": ["250"], "attributes": {}},
    "case_rule": {"min_days": 2, "days_apart": 30},
    "splits": {
        "folds": [{"train": [0, 1], "validation": [8], "test": [10]}],
        "test_from": "2012-12-31",
        "tested_share": 0.25,
    },
    "training": {"seed": 3},
    "calibration": [1.5, -3.15],
    "thresholds": {"real": 0.2, "balanced": 0.1},
    "validation": {"roc_auc": 0.8, "average_precision": 0.3, "r2": None, "beats_chance": True},
    "known_share": 0.99,
    "learners": "f49dd3f4ab5510c1",
    "learnt_until": "2012-07-05",
    "feed_profile": {"as_of": "2011-12-31", "member_count": 1000, "series": [SERIES]},
    "fold_corrections": {"offsets": [0.1, -0.1], "excess_variance": 0.5},
    "cost_basis": {
        "reference_date": "2011-12-31",
        "trend": 0.08,
        "trend_error": 0.01,
        "price_trend": 0.07,
        "dispersion": 1500.0,
        "level_error": 0.02,
    },
    "history_coefficients": [0.2, 0.1],
    "shorter_horizons": [
        {
            "calibration": [1.2, -5.0],
            "thresholds": {"real": 0.05, "balanced": 0.01},
            "validation": {"roc_auc": 0.7, "average_precision": 0.1, "r2": None, "beats_chance": True},
            "fold_corrections": {"offsets": [0.2, -0.2], "excess_variance": 0.4},
        }
    ],
}
# Their keys depend on the estimator, or belong to the feature families' specs.
OPEN_SECTIONS = ("format", "settings", "training", "thresholds", "features")


def list_key_paths(value: Any, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, list):
        yield from list_key_paths(value[0], (*prefix, 0))
    elif isinstance(value, dict):
        for key, item in value.items():
            if key != "format":
                yield (*prefix, key)
            if key not in OPEN_SECTIONS:
                yield from list_key_paths(item, (*prefix, key))


def copy_with_parent(key_path: tuple[Any, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    content = parent = copy.deepcopy(STORED)
    for key in key_path[:-1]:
        parent = parent[key]
    return content, parent


def write_json(directory: Path, content: dict[str, Any]) -> StoragePath:
    (directory / "card.json").write_text(json.dumps(content))
    return StoragePath.parse(directory / "card.json")


def test_metadata_round_trip_preserves_all_keys_and_values(tmp_path):
    metadata = read_metadata(write_json(tmp_path, STORED))

    write_metadata(metadata, StoragePath.parse(tmp_path / "copy.json"))

    assert json.loads((tmp_path / "copy.json").read_text()) == STORED


def test_stored_keys_map_to_their_fields(tmp_path):
    metadata = read_metadata(write_json(tmp_path, STORED))

    assert metadata.calibration == (1.5, -3.15)
    assert metadata.known_code_fraction == 0.99
    assert metadata.training_ids_name == "f49dd3f4ab5510c1"
    assert metadata.trained_until == date(2012, 7, 5)


@pytest.mark.parametrize("key_path", list(list_key_paths(STORED)), ids=lambda path: ".".join(map(str, path)))
def test_missing_key_is_rejected(tmp_path, key_path):
    content, parent = copy_with_parent(key_path)
    del parent[key_path[-1]]

    with pytest.raises(DataError, match=rf"does not match model format 4 \({key_path[0]}"):
        read_metadata(write_json(tmp_path, content))


@pytest.mark.parametrize("parent_path", list(dict.fromkeys(path[:-1] for path in list_key_paths(STORED))), ids=str)
def test_unknown_key_is_rejected(tmp_path, parent_path):
    content, parent = copy_with_parent((*parent_path, "surplus"))
    parent["surplus"] = 1

    with pytest.raises(DataError, match="surplus"):
        read_metadata(write_json(tmp_path, content))


def test_newer_format_is_rejected(tmp_path):
    with pytest.raises(DataError, match="newer than this release"):
        read_metadata(write_json(tmp_path, STORED | {"format": 99}))
