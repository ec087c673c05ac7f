"""Concurrent small fits and evaluations, on one core each, since each gains little from more."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

from threadpoolctl import threadpool_limits

from claims_spark.common.resources import count_cores


class CancellablePool:
    """A thread pool in which the first error, or Ctrl-C, cancels all unfinished tasks."""

    def __init__(self, max_workers: int | None = None) -> None:
        self._max_workers = max_workers or count_cores()
        self._cancelled = threading.Event()

    def run_concurrently[R](
        self, tasks: Iterable[Callable[[], R]], after_each: Callable[[], None] = lambda: None
    ) -> list[R]:
        """Return the results of `tasks`, in order."""
        pool = ThreadPoolExecutor(self._max_workers)
        try:
            # BLAS would start threads for each dot product of a task, and they spin on the other tasks' cores.
            with threadpool_limits(1, "blas"):
                futures = [pool.submit(task) for task in tasks]
                for future in as_completed(futures):
                    future.result()
                    after_each()
        except BaseException:
            self._cancelled.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return [future.result() for future in futures]

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` after an error or Ctrl-C. Long tasks call this periodically."""
        if self._cancelled.is_set():
            raise CancelledError
