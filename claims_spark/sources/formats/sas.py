"""The reader of SAS data sets and transport files, based on ReadStat."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import to_epoch_day
from claims_spark.errors import DataError
from claims_spark.sources.discovery import InputFile
from claims_spark.sources.formats.base import FileTable
from claims_spark.sources.raw_batch import RawBatch

SAS_EXTENSIONS = (".sas7bdat", ".xpt")
# ReadStat scans all the rows before an offset, so chunks are large.
_ROWS_PER_CHUNK = 2**20
# Only its format shows that a number is a count of seconds or of days since 1960. ReadStat knows too few of the
# formats, and takes the seconds of DTDATE for days. A format's name is followed by its width.
_DATETIME_FORMAT = re.compile(
    r"(DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|NLDATM[A-Z]*|EURDFDT|(B|E|IS)8601(D[NTXZ]|LX))[\d.]*"
)
_DATE_FORMAT = re.compile(
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|YYMON|JULIAN|MINGUO|NENGO"
    r"|NLDATE[A-Z]*|EURDF(D[DE]|MY|WDX|WKX)|(B|E|IS)8601DA)[\d.]*"
)
_SECONDS_PER_DAY = 86_400
_SAS_EPOCH = to_epoch_day(date(1960, 1, 1))
# ReadStat decodes with iconv, which has other names than Python's for these encodings, and dashes for underscores.
_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh"}


def _read_sas(file: InputFile, encoding: str, **options: Any) -> Any:
    import pyreadstat

    read = pyreadstat.read_xport if file.path.name.lower().endswith(".xpt") else pyreadstat.read_sas7bdat
    # A data set declares its encoding, which only a non-default `encoding` overrides.
    override = None if encoding == "utf-8" else _ICONV_NAMES.get(encoding, encoding.replace("_", "-"))
    try:
        with file.path.open() as stream:
            return read(stream, encoding=override, output_format="dict", disable_datetime_conversion=True, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError, OSError):
        raise DataError(f"{file.name} is a damaged SAS file, or its text needs `encoding` to be set") from None


def _get_units_per_day(sas_format: str) -> int | None:
    """Return how many units make a day in a column with `sas_format`, or None if the column holds no dates."""
    if _DATETIME_FORMAT.fullmatch(sas_format):
        return _SECONDS_PER_DAY
    return 1 if _DATE_FORMAT.fullmatch(sas_format) else None


def _build_column(values: Sequence[Any], units_per_day: int | None) -> pa.Array:
    if units_per_day is None:
        return pa.array(values, from_pandas=True)
    days = np.floor(np.array(values, np.float64) / units_per_day) + _SAS_EPOCH
    # A number beyond the calendar is written as no valid date, and is then rejected.
    bounded = np.nan_to_num(days).clip(-(2**30), 2**30).astype(np.int32)
    return pa.array(bounded, mask=np.isnan(days)).cast(pa.date32())


@dataclass(frozen=True)
class SasTable(FileTable):
    """A SAS file. `units_per_day` has the time unit of each numeric column, or None if it is not a date column."""

    encoding: str
    units_per_day: Mapping[str, int | None]

    def read_batches(self, file_index: int, columns: Sequence[str]) -> Iterator[RawBatch]:
        names = {position: self.stored_names[position] for position in self.get_stored_positions(columns)}
        for offset in itertools.count(0, _ROWS_PER_CHUNK):
            options = {"usecols": list(names.values()), "row_offset": offset, "row_limit": _ROWS_PER_CHUNK}
            values, _ = _read_sas(self.file, self.encoding, **options)
            stored = {index: _build_column(values[name], self.units_per_day.get(name)) for index, name in names.items()}
            row_count = max(map(len, stored.values()), default=0)
            if row_count:
                yield self.build_batch(file_index, columns, stored, offset + 1 + np.arange(row_count))
            if row_count < _ROWS_PER_CHUNK:
                return


def inspect_sas(file: InputFile, encoding: str, aliases: Mapping[str, list[str]]) -> SasTable:
    _, metadata = _read_sas(file, encoding, metadataonly=True)
    numeric_names = frozenset(name for name, dtype in metadata.readstat_variable_types.items() if dtype != "string")
    formats = metadata.original_variable_types
    units = {name: _get_units_per_day((formats.get(name) or "").upper()) for name in numeric_names}
    return SasTable(file, tuple(metadata.column_names), numeric_names, aliases, encoding, units)
