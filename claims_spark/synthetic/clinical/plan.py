"""The tables of the clinical plan, generated one chunk of members at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, to_epoch_day
from claims_spark.synthetic.chunks import (
    Columns,
    SyntheticTable,
    build_claim_ids,
    build_patient_ids,
    count_chunk_patients,
    count_chunks,
)
from claims_spark.synthetic.clinical.care import Care, sample_care
from claims_spark.synthetic.clinical.coverage import sample_coverage_spans
from claims_spark.synthetic.clinical.fills import sample_fills
from claims_spark.synthetic.clinical.lab_results import sample_lab_results
from claims_spark.synthetic.clinical.medical_claims import DIAGNOSIS_COLUMNS, sample_medical_claims
from claims_spark.synthetic.clinical.members import END_DATE, NEVER, START_DATE, sample_members

_STRING = pa.string()
_DATE = pa.date32()
_CLAIM_FIELDS = {"claim_id": pa.int64(), "patient_id": _STRING}


@dataclass(frozen=True)
class TableDefinition:
    """A table's `schema`, the column that dates a row, and the function that samples its columns."""

    schema: pa.Schema
    date_column: str
    sample: Callable[[np.random.Generator, Care], Columns]


_DEFINITIONS = {
    "claims": TableDefinition(
        pa.schema(
            _CLAIM_FIELDS
            | {"date": _DATE, "discharge_date": _DATE}
            | dict.fromkeys(("setting", *DIAGNOSIS_COLUMNS, "icd_procedure", "hcpcs"), _STRING)
            | {"paid": pa.float64()}
        ),
        "date",
        sample_medical_claims,
    ),
    "members": TableDefinition(
        pa.schema(
            {"patient_id": _STRING, "birth_date": _DATE, "sex": _STRING}
            | dict.fromkeys(("coverage_start", "coverage_end", "death_date"), _DATE)
            | dict.fromkeys(("line_of_business", "region", "plan_type"), _STRING)
            | {"risk_score": pa.float64()}
        ),
        "coverage_start",
        sample_coverage_spans,
    ),
    "pharmacy": TableDefinition(
        pa.schema(
            _CLAIM_FIELDS | {"fill_date": _DATE, "ndc": _STRING, "days_supply": pa.int32(), "paid": pa.float64()}
        ),
        "fill_date",
        sample_fills,
    ),
    "labs": TableDefinition(
        pa.schema(
            {"patient_id": _STRING, "collection_date": _DATE, "loinc": _STRING, "result": pa.float64(), "unit": _STRING}
        ),
        "collection_date",
        sample_lab_results,
    ),
}


def _to_arrow(values: Array, data_type: pa.DataType) -> pa.Array:
    """Convert a sampled column, in which an empty string and the day NEVER are null."""
    if data_type == _DATE:
        return pa.array((to_epoch_day(START_DATE) + values).astype(np.int32), data_type, mask=values == NEVER)
    return pa.array(values, data_type, mask=values == "" if data_type == _STRING else None)


@dataclass(frozen=True)
class ClinicalPlan:
    """A plan of `patients` members. Each chunk has a random stream for its care, and one for each table."""

    patients: int
    seed: int = 0

    def _generate_chunk(self, name: str, chunk_index: int) -> Iterator[pa.Table]:
        """Yield one chunk of the table `name`, sorted by patient and date."""
        definition = _DEFINITIONS[name]
        table_index = list(_DEFINITIONS).index(name)
        member_count = count_chunk_patients(self.patients, chunk_index)
        rng = np.random.default_rng([self.seed, chunk_index])
        care = sample_care(rng, sample_members(rng, member_count))
        columns = definition.sample(np.random.default_rng([self.seed, chunk_index, table_index + 1]), care)

        patient = columns.pop("patient")
        order = np.lexsort((columns[definition.date_column], patient))
        arrays = {key: _to_arrow(values[order], definition.schema.field(key).type) for key, values in columns.items()}
        arrays["patient_id"] = build_patient_ids(chunk_index, member_count).take(patient[order])
        # No two tables share a claim id.
        arrays["claim_id"] = build_claim_ids(chunk_index * len(_DEFINITIONS) + table_index, len(order))
        yield pa.table(arrays, schema=definition.schema)

    def get_tables(self) -> dict[str, SyntheticTable]:
        """Return the tables `claims`, `members`, `pharmacy` and `labs`."""
        return {
            name: SyntheticTable(
                schema=definition.schema,
                chunk_count=count_chunks(self.patients),
                generate=partial(self._generate_chunk, name),
                date_column=definition.date_column,
                first_date=START_DATE,
                last_date=END_DATE,
            )
            for name, definition in _DEFINITIONS.items()
        }
