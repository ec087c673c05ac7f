"""The lab results that monitoring counts."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import group_indices_by_key
from claims_spark.prediction.features.base import HistorySnapshot
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.labs import LabFamily
from claims_spark.prediction.features.lab_columns import select_input_results
from claims_spark.records.measurements import LabResults


def group_results_by_test(features: FeatureEncoder, snapshot: HistorySnapshot) -> Iterator[tuple[str, LabResults]]:
    """Yield the label and the known results of each lab test that `features` uses, sorted by patient and day."""
    if family := features.get_family(LabFamily):
        results = select_input_results(family.unit_by_token, snapshot)
        tokens = snapshot.history.events.tokens.take(results.code)
        test = pc.index_in(tokens, pa.array(list(family.unit_by_token), pa.string())).to_numpy()
        for index, indices in group_indices_by_key(test):
            yield family.tests[index].label, results.select(indices)
