"""Frame-of-reference encoding: integers are stored as offsets from their minimum, in the narrowest type that fits.

On days, indices and counts this saves about as much space as LZ4, and is several times faster in both directions.
"""

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array


def pack_array(values: Array) -> pa.Table:
    """Return the 1-D array `values` as a table. A constant array takes no space, and only integers are encoded."""
    if not len(values) or not np.issubdtype(values.dtype, np.integer):
        return pa.table({"values": values})
    minimum = values.min()
    span = int(values.max()) - int(minimum)
    offsets = pa.nulls(len(values))
    if span:
        offsets = np.subtract(values, minimum, dtype=np.min_scalar_type(span), casting="unsafe")
    return pa.table({"values": offsets}, metadata={"dtype": values.dtype.name, "minimum": str(minimum)})


def unpack_array(table: pa.Table) -> Array:
    """Return the read-only array that `pack_array` stored in `table`."""
    stored, metadata = table["values"], table.schema.metadata
    if not metadata:
        return np.asarray(stored.to_numpy())
    minimum = np.dtype(metadata[b"dtype"].decode()).type(int(metadata[b"minimum"]))
    if pa.types.is_null(stored.type):
        values = np.full(len(stored), minimum)
    else:
        values = np.add(stored.to_numpy(), minimum, dtype=minimum.dtype, casting="unsafe")
    values.flags.writeable = False
    return values
