"""A script that stores the sorted, distinct events of a CSV file. It checks nothing, and holds all in memory."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, feather

_COLUMNS = ("patient_id", "date", "dx1")


def store_events(source: str, target: str) -> None:
    types = dict.fromkeys(_COLUMNS, pa.dictionary(pa.int32(), pa.string()))
    table = csv.read_csv(source, convert_options=csv.ConvertOptions(include_columns=_COLUMNS, column_types=types))
    patients, dates, codes = (table[name].combine_chunks() for name in _COLUMNS)
    days = dates.dictionary.cast(pa.date32()).cast(pa.int32()).to_numpy()[dates.indices.to_numpy()]
    keys = patients.indices.to_numpy().astype(np.int64) << 36 | days.astype(np.int64) << 20 | codes.indices.to_numpy()
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    events = {
        "patient_id": pa.DictionaryArray.from_arrays((keys >> 36).astype(np.int32), patients.dictionary),
        "day": (keys >> 20 & 2**16 - 1).astype(np.int32),
        "code": pa.DictionaryArray.from_arrays((keys & 2**20 - 1).astype(np.int32), codes.dictionary),
    }
    feather.write_feather(pa.table(events), target, compression="lz4")


def count_events(file: Path) -> int:
    return len(feather.read_table(file, ["day"]))


if __name__ == "__main__":
    store_events(*sys.argv[1:])
