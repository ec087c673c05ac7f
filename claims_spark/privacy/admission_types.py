"""The export rule of `admission_types`."""

import numpy as np
import pyarrow as pa

from claims_spark.privacy import export_rules
from claims_spark.privacy.export_rules import ExportContext


def redact_admission_types(rows: pa.Table, context: ExportContext) -> pa.Table:
    """Drop small groups and round. `share` is recomputed from the remaining counts, so it reveals no other."""
    rows = export_rules.redact_codes(rows, context)
    patients = export_rules.read_floats(rows, "patients")
    target_indices = rows["target"].combine_chunks().dictionary_encode().indices.to_numpy()
    shares = patients / np.bincount(target_indices, patients)[target_indices]
    return export_rules.replace_columns(rows, {"share": export_rules.round_significant(shares)})
