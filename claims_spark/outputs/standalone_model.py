"""A saved model that is applied to a matrix, with no pipeline and no Spark."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from claims_spark.common.arrays import Array
from claims_spark.errors import DataError
from claims_spark.prediction.features.sparse_matrices import build_csr_matrix
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.prediction.models.serialization import read_model
from claims_spark.storage.path import StoragePath


@dataclass(frozen=True)
class Model:
    """A saved model, as `load_model` returns it."""

    _fitted: FittedModel

    def __repr__(self) -> str:
        return f"Model({self._fitted.metadata.model_id!r})"

    @property
    def columns(self) -> list[str]:
        """The names of the input columns, in order."""
        return list(self._fitted.metadata.features.names)

    @property
    def horizons(self) -> list[int]:
        """The horizons in days, in ascending order. The list is empty unless the model is a forecast."""
        return [days for days in self._fitted.horizons if days]

    def _to_input(self, matrix: Any) -> sparse.csr_array:
        import pandas as pd

        columns = self.columns
        if isinstance(matrix, pd.DataFrame):
            if missing := [name for name in columns if name not in matrix.columns]:
                raise DataError(f"the frame lacks {len(missing)} of the model's columns, such as {missing[0]}")
            matrix = matrix[columns].to_numpy(np.float32)
        if np.shape(matrix)[1:] != (len(columns),):
            raise DataError(
                f"the matrix has the shape {np.shape(matrix)}, but the model takes {len(columns)} columns: "
                "use Results.features of the run that trained it"
            )
        rows = sparse.csr_array(matrix, dtype=np.float32, copy=True)
        if not np.isfinite(rows.data).all():
            raise DataError("the matrix has a NaN or an infinite value; an absent input is encoded as 0")
        rows.sum_duplicates()
        # XGBoost takes a stored zero for a value, and an absent entry for a missing one.
        rows.eliminate_zeros()
        return build_csr_matrix(rows.data, rows.indices, rows.indptr, len(columns))

    def predict(self, matrix: Any, horizon_days: int | None = None, index_date: Any = None) -> Array:
        """Return each row's calibrated probability or expected cost, by default over the longest horizon.

        `matrix` is a sparse or dense matrix with the model's `columns` in order, or a pandas frame that names them.
        A cost is trended to `index_date`, which is one date or one for each row, and by default the study's last.
        """
        model = self._fitted.select_horizon(horizon_days)
        rows = self._to_input(matrix)
        if index_date is None and (forecast := model.metadata.forecast):
            index_date = max(forecast.index_date, default=None)
        index_days = None
        if index_date is not None:
            index_days = np.broadcast_to(np.asarray(index_date, "datetime64[D]").astype(np.int64), rows.shape[0])
        return model.predict_horizons(rows, index_days=index_days)[:, -1]


def load_model(path: str | os.PathLike[str]) -> Model:
    """Load the model in the directory `path`. No code from the directory is executed.

    >>> matrix, columns, labels, ids = Results("out").features("admission")
    >>> load_model("out/models/admission-blend-0123456789").predict(matrix)
    """
    return Model(read_model(StoragePath.parse(path)))
