"""Files that are parsed in several splits, and the temporary files that hold the result."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv as arrow_csv

from claims_spark.config.sources import SourceConfig
from claims_spark.engine.embedded import EmbeddedEngine
from claims_spark.errors import DataError
from claims_spark.sources.formats import delimited, parquet, row_blocks


def parse_rows(data):
    """Return Arrow's rows of `data`: the well-formed ones, and then the text of the others."""
    malformed = []

    def skip_row(row):
        malformed.append(row.text)
        return "skip"

    table = arrow_csv.read_csv(
        io.BytesIO(data),
        arrow_csv.ReadOptions(use_threads=False, column_names=["a", "b"]),
        arrow_csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip_row),
        arrow_csv.ConvertOptions(column_types={"a": pa.string(), "b": pa.string()}),
    )
    return table.to_pylist(), malformed


@given(st.text('a,""\n\r', min_size=1, max_size=60), st.integers(1, 30))
def test_row_blocks_end_where_arrow_ends_rows(content, block_bytes):
    blocks = list(row_blocks.iter_row_blocks(pa.BufferReader(content.encode()), ",", 0, block_bytes))
    parsed = [parse_rows(block.data.to_pybytes()) for block in blocks]
    expected_rows, expected_malformed = parse_rows(content.encode())
    assert [row for rows, _ in parsed for row in rows] == expected_rows
    assert [text for _, malformed in parsed for text in malformed] == expected_malformed
    assert [block.row_count for block in blocks] == [len(rows) + len(malformed) for rows, malformed in parsed]


def read_numbered_ids(file, **options):
    config = SourceConfig(path=[str(file)], patient=["id"], diagnoses=["dx"], **options)
    batches = EmbeddedEngine(str(file.parent / "output")).read_source(config).blocks.collect()
    pairs = (zip(batch.row_numbers.tolist(), batch.get_column("id").to_pylist(), strict=True) for batch in batches)
    return sorted(pair for batch_pairs in pairs for pair in batch_pairs)


@pytest.mark.parametrize("name", ["claims.csv", "claims.csv.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_csv_splits_keep_row_numbers(tmp_path, monkeypatch, name, encoding, line_end):
    rows = [f'é{index},486,5" tall' if index % 7 else f'é{index},486,"two\nlines"' for index in range(40)]
    rows[30] = "too,few"
    with pa.output_stream(tmp_path / name) as stream:
        stream.write(line_end.join(["Claims of 2014", "", "id,dx,note", *rows]).encode(encoding))
    monkeypatch.setattr(delimited, "_BYTES_PER_BLOCK", 101)
    expected = [(index + 4, "" if index == 30 else f"é{index}") for index in range(40)]
    assert read_numbered_ids(tmp_path / name, encoding=encoding) == expected


def test_parquet_splits_keep_row_numbers(tmp_path, monkeypatch):
    pq.write_table(pa.table({"id": range(40), "dx": ["486"] * 40}), tmp_path / "claims.parquet", row_group_size=3)
    monkeypatch.setattr(parquet, "ROWS_PER_BLOCK", 7)
    assert read_numbered_ids(tmp_path / "claims.parquet") == [(index + 1, str(index)) for index in range(40)]


def test_reader_rejects_invalid_utf8_in_unused_column(tmp_path):
    (tmp_path / "claims.csv").write_bytes(b"id,dx,note\n" + b"1,486,x\n" * 5000 + b"2,486,\xe9\n")
    with pytest.raises(DataError, match="is not utf-8 text"):
        read_numbered_ids(tmp_path / "claims.csv")


def test_reader_stops_at_unclosed_quote_over_row_limit(tmp_path, monkeypatch):
    (tmp_path / "claims.csv").write_bytes(b"id,dx\n" + b"1,486\n" * 300 + b'2,"486\n' + b"3,486\n" * 300)
    monkeypatch.setattr(delimited, "_BYTES_PER_BLOCK", 100)
    monkeypatch.setattr(row_blocks, "_MAX_ROW_BYTES", 500)
    with pytest.raises(DataError, match="look for an unclosed quote"):
        read_numbered_ids(tmp_path / "claims.csv")


def test_shuffled_arrays_are_writable_copies(tmp_path):
    def add_in_place(arrays):
        arrays[0] += 1
        yield arrays[0].tolist()

    shuffled = EmbeddedEngine(str(tmp_path)).range(2).partition_by(lambda index: [(index, np.full(2, index))], 3)
    assert [shuffled.map(add_in_place).collect() for _ in range(2)] == [[[1, 1], [2, 2]]] * 2
