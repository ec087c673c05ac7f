"""Detect a table of claim lines whose amounts another table already holds as claim totals."""

from claims_spark.autoconfig.sampling import TableSample
from claims_spark.config.sources import SourceConfig
from claims_spark.errors import DataError
from claims_spark.sources.column_matching import match_columns
from claims_spark.sources.discovery import FileListing, InputFile
from claims_spark.sources.file_set import inspect_files

#: Low, because only the first block of each table is compared, and the two may be sorted differently.
_MIN_SHARED_FRACTION = 0.05


def _read_claim_keys(spec: SourceConfig, file: InputFile) -> set[tuple[str, ...]]:
    """Return the patient, claim id and date of each row in the first block of `file`."""
    table = inspect_files(FileListing([file]), spec).tables[0]
    names = [*match_columns([*spec.patient, spec.claim], table.header), *match_columns(spec.date, table.header)[:1]]
    block = TableSample.from_table(table).block
    return set(zip(*(block.get_column(name).dictionary_decode().to_pylist() for name in names), strict=True))


def pays_same_claims(spec: SourceConfig, file: InputFile, other_spec: SourceConfig, other_file: InputFile) -> bool:
    """Return True if `file` and `other_file` both give amounts for some of the same claims."""
    if not all(each.claim and each.amount for each in (spec, other_spec)):
        return False
    try:
        keys, other_keys = _read_claim_keys(spec, file), _read_claim_keys(other_spec, other_file)
    except DataError:
        # A file with no rows repeats nothing, and `check` reports any other error.
        return False
    return len(keys & other_keys) >= _MIN_SHARED_FRACTION * min(len(keys), len(other_keys))
