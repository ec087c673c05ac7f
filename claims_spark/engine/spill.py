"""The embedded engine's temporary files.

They last no longer than their stage and seldom leave the page cache, so they are not compressed. The buffers of arrays
are pickled out of band: each is copied once to the file and once from it, without the GIL.
"""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from claims_spark.storage.path import StoragePath


@dataclass(frozen=True)
class SpilledValue:
    """The address of a value: its pickle and its buffers, of these `sizes`, start at `offset` in `file`."""

    file: StoragePath
    offset: int
    sizes: tuple[int, ...]

    @classmethod
    def write(cls, value: Any, file: StoragePath, stream: pa.NativeFile) -> "SpilledValue":
        """Append `value` to `stream`, which is open on `file`."""
        buffers: list[pickle.PickleBuffer] = []
        segments = [memoryview(pickle.dumps(value, protocol=5, buffer_callback=buffers.append))]
        segments += [buffer.raw() for buffer in buffers]
        offset = stream.tell()
        for segment in segments:
            stream.write(segment)
        return cls(file, offset, tuple(segment.nbytes for segment in segments))

    def read(self) -> Iterator[Any]:
        """Yield the value, as a task does."""
        with self.file.open() as stream:
            stream.seek(self.offset)
            pickled, *buffers = map(stream.read_buffer, self.sizes)
        yield pickle.loads(pickled, buffers=buffers)
