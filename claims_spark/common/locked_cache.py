"""A cache for the loaders of reference tables, which concurrent tasks all call at their start."""

import threading
from collections.abc import Callable
from functools import cache, update_wrapper


class LockedCache[*Arguments, Result]:
    """A decorator like `functools.cache`, except that concurrent callers wait for one call and share its result."""

    def __init__(self, function: Callable[[*Arguments], Result]) -> None:
        update_wrapper(self, function)
        self._name = function.__qualname__
        self._cached = cache(function)
        self._lock = threading.RLock()

    def __call__(self, *arguments: *Arguments) -> Result:
        with self._lock:
            return self._cached(*arguments)

    def __reduce__(self) -> str:
        """Pickle by name, as a function is."""
        return self._name

    def cache_clear(self) -> None:
        self._cached.cache_clear()
