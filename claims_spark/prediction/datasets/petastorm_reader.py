"""Streaming shards through petastorm, which needs older libraries and therefore a separate environment."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from claims_spark.errors import SetupError
from claims_spark.storage.path import StoragePath


def require_petastorm() -> Any:
    """Return petastorm's `make_batch_reader`, or raise SetupError if it cannot be imported."""
    try:
        with warnings.catch_warnings(action="ignore"):
            from petastorm import make_batch_reader
    except (ImportError, AttributeError):
        raise SetupError(
            "prediction.reader: petastorm needs an environment of its own: "
            'pip install ".[petastorm]" -c constraints-petastorm.txt'
        ) from None
    return make_batch_reader


def stream_serialized_batches(
    files: Sequence[StoragePath], rank: int, world_size: int
) -> Iterator[list[tuple[int, bytes]]]:
    """Yield the (position, bytes) of the chunks of each row group that petastorm assigns to `rank`."""
    if rank >= len(files):
        return
    urls = [file.uri if file.scheme else f"file://{file.uri}" for file in files]
    # petastorm raises if a rank would get no data.
    sharding = {"cur_shard": rank, "shard_count": min(world_size, len(files))}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        reader = require_petastorm()(urls, reader_pool_type="dummy", shuffle_row_groups=False, num_epochs=1, **sharding)
    with reader:
        for _ in files[rank::world_size]:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                group = next(reader, None)
            if group is not None:
                yield list(zip(group.position.tolist(), map(bytes, group.pack), strict=True))
