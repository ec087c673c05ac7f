"""Removal of unused features from a booster.

To predict a row, XGBoost clears a buffer entry for every feature. Trees use about a thousand features, so with tens of
thousands that dominates scoring.
"""

import json

import numpy as np
import xgboost

from claims_spark.common.arrays import Array

# With fewer features, rewriting the trees costs more than it saves.
_MIN_FEATURES_TO_PRUNE = 4096


def prune_features(booster: xgboost.Booster) -> tuple[xgboost.Booster, Array | None]:
    """Return an equivalent booster and the columns that it takes, or `booster` and None if it is not pruned."""
    feature_count = booster.num_features()
    if feature_count < _MIN_FEATURES_TO_PRUNE:
        return booster, None
    model = json.loads(booster.save_raw("json"))
    ensemble = model["learner"]["gradient_booster"]
    # DART keeps its trees one level further down.
    trees = ensemble.get("gbtree", ensemble)["model"]["trees"]
    columns = np.unique(np.concatenate([tree["split_indices"] for tree in trees]))
    # A node that was pruned is marked by a column beyond the last.
    columns = columns[columns < feature_count]
    new_indices = {column: index for index, column in enumerate(columns.tolist())}
    for tree in trees:
        tree["split_indices"] = [new_indices.get(column, column) for column in tree["split_indices"]]
        tree["tree_param"]["num_feature"] = str(len(columns))
    model["learner"]["learner_model_param"]["num_feature"] = str(len(columns))
    return xgboost.Booster(model_file=bytearray(json.dumps(model), "utf-8")), columns
