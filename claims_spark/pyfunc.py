"""The loader of a model that was logged to MLflow. Its module name is stored in each `MLmodel` file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from claims_spark.common.arrays import Array
from claims_spark.outputs.standalone_model import Model, load_model


@dataclass(frozen=True)
class PyfuncModel:
    model: Model

    def predict(self, matrix: Any, params: Mapping[str, int] | None = None) -> Array:
        return self.model.predict(matrix, (params or {}).get("horizon_days"))


def _load_pyfunc(path: str) -> PyfuncModel:
    return PyfuncModel(load_model(path))
