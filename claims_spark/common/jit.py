"""The Numba options of every kernel."""

from collections.abc import Callable
from typing import Any, cast

import numba


def jit_kernel[Kernel: Callable[..., Any]](function: Kernel) -> Kernel:
    """Compile `function` once per machine, releasing the GIL so that threads can share the work."""
    options: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
    try:
        return cast(Kernel, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the home directory is writable, as on locked-down executors
        return cast(Kernel, numba.njit(**options)(function))
