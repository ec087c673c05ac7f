"""Frame-of-reference encoding of the arrays of a block."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis.extra import numpy as numpy_strategies

from claims_spark.storage.array_packing import pack_array, unpack_array

DTYPES = numpy_strategies.integer_dtypes(endianness="=") | numpy_strategies.unsigned_integer_dtypes(endianness="=")


@given(numpy_strategies.arrays(DTYPES, numpy_strategies.array_shapes(max_dims=1, min_side=0)))
@example(np.array([-(2**63), 2**63 - 1]))
@example(np.array([2**64 - 1, 2**64 - 200], np.uint64))
@example(np.array([-128, 127], np.int8))
@example(np.array([0.5, np.nan], np.float32))
@example(np.array([True, False]))
def test_unpacking_restores_values_and_dtype(values):
    np.testing.assert_array_equal(unpack_array(pack_array(values)), values, strict=True)


@pytest.mark.parametrize(("span", "expected_bytes"), [(0, 0), (255, 1), (256, 2), (2**16, 4)])
def test_size_depends_only_on_the_range_of_the_values(span, expected_bytes):
    values = np.linspace(0, span, 1000).astype(np.int64) - 10**12

    assert pack_array(values).nbytes == 1000 * expected_bytes
