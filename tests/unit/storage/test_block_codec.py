from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from claims_spark.storage.block_codec import get_block_schema, read_blocks, to_row, write_rows
from claims_spark.storage.path import StoragePath

INTEGER_DTYPES = arrays.integer_dtypes(endianness="<") | arrays.unsigned_integer_dtypes(endianness="<")


@dataclass
class Visits:
    count: int
    days: np.ndarray


@dataclass
class Chart:
    names: pa.Table
    visits: Visits


@dataclass
class VisitsOnly:
    visits: Visits


@pytest.mark.petastorm
@given(arrays.arrays(INTEGER_DTYPES, arrays.array_shapes(max_dims=1, min_side=0)))
def test_block_round_trips_and_supports_column_projection(tmp_path_factory, days):
    directory = StoragePath.parse(tmp_path_factory.mktemp("blocks"))
    names = pa.table({"name": ["a", None, ""]})
    row = to_row(Chart(names, Visits(7, days)))
    write_rows([row, row], get_block_schema(Chart), directory / "part-0.parquet")

    assert [chart.names for chart in read_blocks(directory, Chart)] == [names, names]
    visits = next(read_blocks(directory, VisitsOnly)).visits
    assert visits.count == 7
    np.testing.assert_array_equal(visits.days, days, strict=True)
