"""The columns of the patient tables that feature rows carry for subgroups and lists. No feature family reads them."""

from collections.abc import Sequence

import pyarrow as pa

from claims_spark.prediction.features.base import HistorySnapshot
from claims_spark.records.custom_attributes import get_attribute_values
from claims_spark.records.population import Population

_STRING_PREFIX = "attribute "


def get_string_column_name(name: str) -> str:
    """Return the feature rows' column with the attribute `name` as the patient table spells it, or null."""
    return _STRING_PREFIX + name


def get_number_column_name(name: str) -> str:
    """Return the feature rows' column with the attribute `name` as a number, or NaN."""
    return f"numeric attribute {name}"


def resolve_subgroups(names: Sequence[str], population: Population) -> list[str]:
    """Return the columns that `prediction.subgroups` names. Age and sex are subgroups without being listed."""
    columns = {*population.attribute_columns, *population.custom_columns}
    listed = [name for name in names if name in columns or name.strip().lower() not in ("age", "sex")]
    return [population.resolve_column(name, "prediction.subgroups") for name in listed]


def list_attributes(schema: pa.Schema) -> list[str]:
    """Return the names of the attributes that feature rows with `schema` carry."""
    return [name.removeprefix(_STRING_PREFIX) for name in schema.names if name.startswith(_STRING_PREFIX)]


def extract_attribute_columns(names: Sequence[str], snapshot: HistorySnapshot) -> dict[str, pa.Array]:
    """Return two columns for each of `names`, with the value that describes each patient in `snapshot`."""
    day = None if snapshot.window.uses_every_claim else snapshot.window.as_of
    columns = {}
    for name, values in get_attribute_values(snapshot.history.people, names, day).items():
        columns[get_string_column_name(name)] = values.strings
        columns[get_number_column_name(name)] = pa.array(values.numbers)
    return columns
