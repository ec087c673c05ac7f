"""Training matrices in XGBoost's external memory, whose quantized pages are cached on the local disk.

Only the labels, weights, gradients and row positions stay in memory, which take tens of bytes per row.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import xgboost

from claims_spark.prediction.datasets.shard_reader import TargetDataset, TargetSample
from claims_spark.prediction.models.base import Hyperparameters

_ROWS_PER_PAGE = 2**17


def supports_external_memory(parameters: Hyperparameters) -> bool:
    """Return True if `parameters` grow trees by the `hist` method, the only one that reads a quantized matrix."""
    return parameters.get("tree_method", "auto") in ("auto", "hist") and parameters.get("booster") != "gblinear"


class _PageIterator(xgboost.DataIter):
    """The rows of `dataset`. XGBoost iterates over them several times while it builds its cache."""

    def __init__(self, dataset: TargetDataset, feature_count: int, cache_directory: Path) -> None:
        self._dataset = dataset
        self._feature_count = feature_count
        self.reset()
        super().__init__(cache_prefix=str(cache_directory / "pages"))

    def _iter_pages(self) -> Iterator[TargetSample]:
        if not self._dataset.patient_count:
            # XGBoost requires a page of every worker.
            yield TargetSample.create_empty(self._feature_count)
        yield from self._dataset.iter_pages(_ROWS_PER_PAGE)

    def reset(self) -> None:
        self._pages = self._iter_pages()

    def next(self, input_data: Callable[..., None]) -> bool:
        page = next(self._pages, None)
        if page is not None:
            input_data(data=page.matrix, label=page.labels, weight=page.weights)
        return page is not None


def build_external_matrix(
    dataset: TargetDataset, feature_count: int, parameters: Hyperparameters, thread_count: int, cache_directory: Path
) -> xgboost.DMatrix:
    """Return every row of `dataset`. In a collective, all workers must call this, since they merge their quantiles."""
    pages = _PageIterator(dataset, feature_count, cache_directory)
    return xgboost.ExtMemQuantileDMatrix(pages, max_bin=parameters.get("max_bin"), nthread=thread_count)
