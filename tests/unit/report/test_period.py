"""The gaps in the period that the report's summary states."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from claims_spark.report.sections.period import find_gaps
from claims_spark.storage.path import StoragePath


@pytest.mark.parametrize(
    ("years", "months", "expected"),
    [
        ((2007, 2008, 2010), range(1, 13), [(date(2009, 1, 1), date(2009, 12, 1))]),
        ((2007, 2008), (1, 2, 3, 6, 7, 8, 9, 10, 11, 12), []),
        ((2007, 2008, 2009), (7,), []),
    ],
    ids=["empty year", "two empty months", "dated by year"],
)
def test_find_gaps_reports_only_long_irregular_gaps(tmp_path, years, months, expected):
    days = [date(year, month, 15) for year in years for month in months]
    pq.write_table(pa.table({"date": [*days, None]}), tmp_path / "part-0.parquet")
    assert find_gaps(StoragePath.parse(tmp_path), days[0], days[-1]) == expected
