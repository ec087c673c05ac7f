"""The public API of an output directory."""

import os
from datetime import date
from typing import TYPE_CHECKING

import pyarrow as pa

from claims_spark.embedding.embeddings import Embeddings
from claims_spark.outputs.batches import get_stored_name, parse_as_of
from claims_spark.outputs.reader import TableReader
from claims_spark.outputs.schemas import MODEL_VECTORS, get_public_table
from claims_spark.outputs.worklist import ListOptions, read_worklist
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS
from claims_spark.storage.leases import acquire_lease
from claims_spark.storage.path import StoragePath

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from claims_spark.outputs.features import Features


class Results(TableReader):
    """The consistent set of tables that an output directory holds at construction.

    >>> results = Results("out")
    >>> results.embeddings().neighbors("585.6")
    >>> results.table("metrics").to_pandas()
    """

    def frame(self, spark: "SparkSession", table: str) -> "DataFrame":
        """Return `table` as a DataFrame. Spark reads lazily, so the files are leased and later runs keep them."""
        from claims_spark.engine.spark.delta import read_parquet

        directories = self.get_directories(table)
        # Batches are never deleted.
        if any(table in result.row_counts for result in self.manifest.stages.values()):
            acquire_lease(directories[0])
        return read_parquet(spark, directories, get_public_table(get_stored_name(table)).schema)

    def embeddings(self) -> Embeddings:
        """Return the code vectors."""
        return Embeddings(self.table("embeddings"), category_fallback=self.facts("embed")["prior"] > 0)

    def features(self, target: str, horizon_days: int | None = None) -> "Features":
        """Return the encoded cohort of `target`, with the labels of `horizon_days` or else of the longest horizon."""
        from claims_spark.outputs.features import read_features

        return read_features(self, target, horizon_days)

    def worklist(
        self,
        target: str | None = None,
        top: int | None = None,
        *,
        as_of: date | str | None = None,
        horizon: int | None = None,
        since: date | str | None = None,
        dropped: bool = False,
    ) -> pa.Table:
        """Return the rows that `export scores` writes with the same options, for `target` or for every target."""
        return read_worklist(self, target, as_of, ListOptions(top, horizon, parse_as_of(since), dropped))

    def export(
        self,
        table: str,
        to: str | os.PathLike[str],
        min_patients: int = MIN_SHARED_PATIENTS,
        *,
        as_of: date | str | None = None,
        top: int | None = None,
        all_batches: bool = False,
        horizon: int | None = None,
        since: date | str | None = None,
        dropped: bool = False,
    ) -> tuple[int, int]:
        """Write `table` to the file `to`, and return the counts of rows written and suppressed by `min_patients`.

        A shareable table is rounded unless `min_patients` is 0. The other parameters are the options of `export`.
        """
        from claims_spark.outputs.export import export_table

        batches = self.select_batches(table, as_of, all_batches)
        options = ListOptions(top, horizon, parse_as_of(since), dropped)
        row_count = export_table(self, get_stored_name(table), StoragePath.parse(to), min_patients, batches, options)
        return row_count, 0 if batches or top else self.count_rows(table) - row_count


def find_similar_patients(results: Results, patient_id: str, patient_count: int) -> pa.Table:
    """Search the newest batch of the latest date, because vectors of different models or dates are not comparable."""
    from claims_spark.prediction.inference.similarity import find_similar_patients

    name = MODEL_VECTORS.name
    newest = max(results.select_batches(name), key=lambda batch: (batch.as_of, batch.result.publication_order))
    selected = results.restrict_to(newest.result)
    return find_similar_patients(lambda: selected.batches(name, ["patient_id", "vector"]), patient_id, patient_count)
