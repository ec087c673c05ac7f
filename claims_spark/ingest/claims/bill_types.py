"""Read the NUBC type of bill: two digits for the facility and the class of care, and one frequency code."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array
from claims_spark.ingest.claims.corrections import BillAction
from claims_spark.ingest.inference.parse_plan import SourcePlan
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, is_missing, parse_identifiers
from claims_spark.ingest.row_keys import RowDates
from claims_spark.sources.raw_batch import RawBatch

#: 7 is the provider's replacement. The letters are adjustments that a payer, a reviewer or the patient started.
_ACTIONS = dict.fromkeys("7FGHIJKMPQ", BillAction.REPLACEMENT) | {"8": BillAction.VOID}


def _normalize(value: str) -> str:
    return "" if is_missing(value) else value.upper().removesuffix(".0")


def _parse_class(bill_type: str) -> int:
    """Return the first two digits of `bill_type`, or 0 if it is empty or only a frequency code."""
    digits = bill_type.lstrip("0")[:2]
    return int(digits) if len(digits) == 2 and digits.isdecimal() else 0


def _parse_action(bill_type: str) -> BillAction:
    """Return the action of the frequency code. A `bill_type` of two characters has none."""
    code = bill_type.lstrip("0")
    return _ACTIONS.get(code[-1], BillAction.ORIGINAL) if len(code) in (1, 3) else BillAction.ORIGINAL


def _concatenate_columns(batch: RawBatch, names: Sequence[str]) -> DictionaryColumn:
    if not names:
        return DictionaryColumn(np.zeros(len(batch), np.int32), pa.array([""]))
    components = []
    for name in names:
        column = DictionaryColumn.from_arrow(batch.get_column(name))
        components.append(pa.array(map(_normalize, column.dictionary.to_pylist()), pa.string()).take(column.indices))
    return DictionaryColumn.from_arrow(pc.binary_join_element_wise(*components, "").dictionary_encode())


def parse_bill_columns(batch: RawBatch, plan: SourcePlan) -> dict[str, pa.Array | Array]:
    """Return the columns by which `corrections` matches a replacement or a void to an earlier bill."""
    columns = plan.columns
    bill_types = _concatenate_columns(batch, columns.bill_type)
    providers = [parse_identifiers(batch, [name]) for name in columns.provider]
    return {
        "bill_class": bill_types.map(_parse_class, np.int8),
        "bill_action": bill_types.map(_parse_action, np.int8),
        "bill_provider": pc.coalesce(*providers, pa.nulls(len(batch), pa.string())),
        "bill_received": RowDates.from_batch(batch, columns.received, plan.files[batch.file_index].date_formats).days,
    }
