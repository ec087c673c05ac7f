"""Named NumPy arrays in the safetensors format, which runs no code when it is loaded."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

NamedArrays = dict[str, NDArray[Any]]


def serialize_arrays(arrays: NamedArrays) -> bytes:
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def deserialize_arrays(data: bytes) -> NamedArrays:
    return load(data)


def add_prefix(prefix: str, arrays: NamedArrays) -> NamedArrays:
    """Return `arrays` with each name changed to `prefix.name`."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: NamedArrays) -> NamedArrays:
    """Invert `add_prefix`, dropping the arrays with other prefixes."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def merge_components(components: Iterable[NamedArrays]) -> NamedArrays:
    """Merge `components`, each prefixed with its index."""
    return {f"{index}.{name}": array for index, arrays in enumerate(components) for name, array in arrays.items()}


def split_components(arrays: NamedArrays) -> list[NamedArrays]:
    """Invert `merge_components`. Components that had no arrays are lost."""
    return [select_prefix(str(index), arrays) for index in range(len({name.partition(".")[0] for name in arrays}))]
