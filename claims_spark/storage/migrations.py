"""Migrations of stored JSON from previous formats to the current one.

Each function takes and returns plain JSON dicts, and runs before the result is validated against its schema.
"""

import re
from typing import Any

type JsonObject = dict[str, Any]


def _migrate_stage_record(stored: JsonObject) -> JsonObject:
    """Migrate one record of a stage or batch. A file of format 2 can hold records that format 1 wrote."""
    record: JsonObject = {"requires": [], "sequence": 0, "release": "", **stored}
    # Format 1 also stored the schemas of working tables, which their Parquet files give.
    record.pop("schemas", None)
    inputs, summary = record["inputs"], dict(record["facts"])
    if "command" in inputs:
        # A batch of format 1 has only a digest of its settings. Its key is in the SQL condition for its rows.
        inputs = {"revision": 0, "settings": {}, "needs": inputs["needs"]}
        summary = dict(re.findall(r"(\w+) = '([^']*)'", summary["replaces"])) | summary
    if "requires" in summary:
        record["requires"] = summary.pop("requires")
    if record["stage"] == "train":
        summary["targets"] = {
            name: {"best": target["recommended"], "best_baseline": None, "objection": None} | target
            for name, target in summary["targets"].items()
        }
    return record | {"inputs": inputs | {"files": inputs.get("files") or {}}, "facts": summary}


def migrate_manifest(stored: JsonObject, version: int) -> JsonObject:
    """Return the content of `manifest.json`, `pending.json` or a batch of format `version` in the current format."""
    if version >= 3:
        return stored
    return stored | {
        section: {name: _migrate_stage_record(record) for name, record in stored[section].items()}
        for section in ("stages", "outdated", "batches")
    }


def migrate_features(stored: dict[str, Any]) -> list[dict[str, Any]]:
    """Convert the flat `features` of model formats 1 and 2 to family specs, in those formats' column order."""
    lookback_days = stored.get("lookback_days", 0)
    measures, columns = stored.get("measures"), stored.get("own_columns")
    tokens = {key: stored.get(key, []) for key in ("categories", "codes", "hidden", "frequencies")}
    candidates: list[tuple[str, Any, dict[str, Any]]] = [
        ("codes", True, tokens | {"icd_version": stored.get("revision")}),
        ("demographics", stored.get("demographics"), {}),
        ("code_details", lookback_days, {"lookback_days": lookback_days}),
        ("risk_scores", lookback_days, {"indices": ["charlson", "elixhauser"]}),
        ("utilization", measures, {"lookback_days": lookback_days, "measures": measures}),
        ("custom", columns, {"columns": columns}),
    ]
    return [{"family": name, "version": 1} | fields for name, is_used, fields in candidates if is_used]


def _add_format_4_keys(stored: JsonObject) -> JsonObject:
    """Add the keys of model format 4, with the values that describe a model of format 3."""
    target = {"unplanned": False, "cap": None, "trend": None} | stored["target"]
    forecast = stored["forecast"]
    if forecast:
        forecast = forecast | {"horizon_days": [forecast["horizon_days"]], "index_event": None}
    population: JsonObject = {"min_age": None, "max_age": None, "sex": None, "codes": [], "attributes": {}}
    added: JsonObject = {
        "population": population,
        "shorter_horizons": [],
        "cost_basis": None,
        "history_coefficients": [],
    }
    return stored | added | {"target": target, "forecast": forecast}


def migrate_model(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the content of a `model.json` or `card.json` of format `version` in the current format."""
    if version < 2:
        single_fold = {"train": list(range(8)), "validation": [8], "test": [9]}
        added = {"splits": {"folds": [single_fold], "test_from": None, "tested_share": 1.0}}
        stored = added | dict.fromkeys(("known_share", "learners", "learnt_until")) | stored
        added_by_section: dict[str, dict[str, Any]] = {
            "target": {"recurrent": False, "setting": [], "cost_above": None, "cost": None, "death": False},
            "validation": {"r2": None, "beats_chance": False},
            "forecast": {"test_from": None, "run_out_days": None, "allowed_gap_days": 45},
        }
        stored |= {key: values | stored[key] for key, values in added_by_section.items() if stored.get(key)}
    if version < 3:
        stored = {"feed_profile": None, "fold_corrections": {"offsets": [], "excess_variance": 0.0}} | stored
        stored["features"] = migrate_features(stored["features"])
    if version < 4:
        stored = _add_format_4_keys(stored)
    return stored
