"""Merging of the batches of small files, because storing, shuffling and parsing have a fixed cost per batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import mark_run_starts
from claims_spark.sources.raw_batch import RawBatch

_MAX_MERGED_BYTES = 2**22
# Bounds the work of one task, which collects column statistics for each file separately.
_MAX_MERGED_BLOCKS = 256


@dataclass(frozen=True)
class FileSplit:
    """A range of a table's rows that any thread can `read`, and its approximate size in the file."""

    read: Callable[[], Iterable[RawBatch]]
    byte_count: int


def _rebuild_dictionaries(table: pa.Table) -> pa.Table:
    """Return `table` with one dictionary per column, which has only the strings in use."""
    columns = [column.cast(pa.string()).combine_chunks().dictionary_encode() for column in table.columns]
    return pa.table(columns, table.column_names)


def _concatenate(blocks: Sequence[RawBatch]) -> RawBatch:
    if len(blocks) == 1:
        return blocks[0]
    arrays = map(np.concatenate, zip(*(block.row_arrays for block in blocks), strict=True))
    table = _rebuild_dictionaries(pa.concat_tables(block.table for block in blocks))
    return RawBatch(blocks[0].file_index, table, *arrays)


def group_by_size[Item](items: Iterable[Item], get_size: Callable[[Item], int], max_size: int) -> Iterator[list[Item]]:
    """Yield lists of consecutive `items` whose sizes sum to at most `max_size`. A larger item is alone in its list."""
    pending: list[Item] = []
    total_size = 0
    for item in items:
        size = get_size(item)
        if pending and (total_size + size > max_size or len(pending) == _MAX_MERGED_BLOCKS):
            yield pending
            pending = []
            total_size = 0
        pending.append(item)
        total_size += size
    if pending:
        yield pending


def merge_small_blocks(blocks: Iterable[RawBatch]) -> Iterator[RawBatch]:
    """Yield the rows of `blocks` in order, with consecutive small blocks merged. All must have the same columns."""
    groups = group_by_size(filter(len, blocks), lambda block: block.table.get_total_buffer_size(), _MAX_MERGED_BYTES)
    return map(_concatenate, groups)


def group_small_splits(splits: Iterable[FileSplit]) -> Iterator[list[FileSplit]]:
    """Yield the splits of each task, in order."""
    return group_by_size(splits, lambda split: split.byte_count, _MAX_MERGED_BYTES)


def read_splits(splits: Sequence[FileSplit]) -> Iterator[RawBatch]:
    return merge_small_blocks(chain.from_iterable(split.read() for split in splits))


def split_block(get_key: Callable[[int], object], block: RawBatch) -> Iterator[RawBatch]:
    """Yield a slice of `block` for each run of file indices with an equal `get_key(file_index)`."""
    starts = np.flatnonzero(mark_run_starts(block.file_indices)).tolist()
    boundaries = [next(run) for _, run in groupby(starts, lambda start: get_key(int(block.file_indices[start])))]
    if len(boundaries) <= 1:
        yield block
        return
    for start, stop in zip(boundaries, [*boundaries[1:], len(block)], strict=True):
        arrays = (array[start:stop] for array in block.row_arrays)
        yield RawBatch(int(block.file_indices[start]), _rebuild_dictionaries(block.table[start:stop]), *arrays)
