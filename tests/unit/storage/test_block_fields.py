"""Blocks are decoded by field name."""

from dataclasses import make_dataclass

import pytest

from claims_spark.errors import DataError
from claims_spark.storage import block_codec
from claims_spark.storage.path import StoragePath


def build_block_type(*nested_names, column="span"):
    nested_type = make_dataclass("Span", [(name, int) for name in nested_names])
    return make_dataclass("Block", [(column, nested_type)]), nested_type


@pytest.fixture
def directory(tmp_path):
    block_type, nested_type = build_block_type("start", "stop")
    row = block_codec.to_row(block_type(nested_type(start=1, stop=2)))
    block_codec.write_rows([row], row.schema, StoragePath(str(tmp_path / "block.parquet")))
    return StoragePath(str(tmp_path))


def test_reordered_fields_keep_their_values(directory):
    block_type, nested_type = build_block_type("stop", "start")
    assert list(block_codec.read_blocks(directory, block_type)) == [block_type(nested_type(start=1, stop=2))]


@pytest.mark.parametrize("names", [("start", "end"), ("start",), ("start", "stop", "step")])
def test_changed_nested_fields_are_rejected(directory, names):
    block_type, _ = build_block_type(*names)
    with pytest.raises(DataError, match=r"has the fields \['start', 'stop'\]"):
        list(block_codec.read_blocks(directory, block_type))


def test_missing_column_is_rejected(directory):
    block_type, _ = build_block_type("start", "stop", column="renamed")
    with pytest.raises(DataError, match=r"expects \['renamed'\]"):
        list(block_codec.read_blocks(directory, block_type))
