"""The counts of each lab test's results by unit, and the validation that a test has one unit."""

from collections import Counter, defaultdict

import pyarrow as pa

from claims_spark.errors import DataError
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.ingest.reconciliation.schema import LabTestCounts, LabUnitCounts
from claims_spark.records.history import OPEN_END
from claims_spark.records.measurements import LabResults
from claims_spark.records.population import LabTest
from claims_spark.terminology.systems.registry import format_code_label, format_code_token, parse_code_token

_MAX_LISTED_TESTS = 5


def count_lab_results(counters: Counters, labs: LabResults, tokens: pa.Array) -> None:
    """Add the final results of a partition to `counters`, by test and unit."""
    is_final = labs.until == OPEN_END
    pairs = pa.table({"token": tokens.take(labs.code[is_final]), "unit": labs.units["unit"].take(labs.unit[is_final])})
    for row in pairs.group_by(["token", "unit"], use_threads=False).aggregate([([], "count_all")]).to_pylist():
        counters.add(CounterName.LAB_RESULTS, row["count_all"], key=f"{row['token']}\t{row['unit']}")


def summarize_lab_tests(counters: Counters) -> list[LabTestCounts]:
    """Return the counts of each test, the most frequent first."""
    by_token = defaultdict[str, Counter[str]](Counter)
    for key, count in sorted(counters.get_counts_by_key(CounterName.LAB_RESULTS).items()):
        token, _, unit = key.rpartition("\t")
        by_token[token][unit] = count
    tests = []
    for token, counts in by_token.items():
        units = [LabUnitCounts(unit, count) for unit, count in counts.most_common() if unit]
        tests.append(LabTestCounts(*parse_code_token(token), counts.total(), units))
    return sorted(tests, key=lambda test: -test.results)


def list_lab_tests(tests: list[LabTestCounts]) -> list[LabTest]:
    """Return each test with its most frequent unit."""
    return [
        LabTest(format_code_token((test.system, test.code)), test.units[0].unit if test.units else "") for test in tests
    ]


def validate_lab_units(tests: list[LabTestCounts], max_fraction: float) -> None:
    """Raise DataError if over `max_fraction` of a test's results are not in its most frequent unit."""
    mixed = [test for test in tests if sum(unit.results for unit in test.units[1:]) > max_fraction * test.results]
    if not mixed:
        return
    descriptions = [
        f"{format_code_label(test.system, test.code)} is in "
        + " and ".join(f"{unit.unit} ({unit.results:,} of its results)" for unit in test.units[:4])
        for test in mixed[:_MAX_LISTED_TESTS]
    ]
    if len(mixed) > _MAX_LISTED_TESTS:
        descriptions.append(f"{len(mixed) - _MAX_LISTED_TESTS:,} more tests have several units")
    raise DataError(
        f"lab results have mixed units, so their values cannot be compared: {'; '.join(descriptions)}. Convert "
        "source.value and source.unit to one unit for each test with source.derive, or leave out the rows with "
        f"source.drop. To ignore the results that are not in a test's most frequent unit, increase "
        f"source.max_rejected from {max_fraction}"
    )
