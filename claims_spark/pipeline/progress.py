"""A progress bar on a terminal, and INFO records of the `claims_spark` logger. Neither holds patient data."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator
from datetime import timedelta

import rich.progress
from rich.console import Console

_LOGGER = logging.getLogger("claims_spark")
_LOG_INTERVAL_SECONDS = 15
_SPEED_WINDOW_SECONDS = 600


class _StderrHandler(logging.Handler):
    """A handler that is attached to the logger only while it is entered. Entries may nest, or overlap in threads.

    Meanwhile records do not propagate, because a handler of the root logger would print them a second time.
    """

    def __init__(self) -> None:
        super().__init__()
        self._entry_lock = threading.Lock()
        self._entry_count = 0
        self._saved_state = (logging.NOTSET, True)

    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up for each record, because a live bar redirects it.
        if not any(getattr(handler, "stream", None) is sys.stderr for handler in _LOGGER.handlers):
            print(self.format(record), file=sys.stderr, flush=True)

    def __enter__(self) -> None:
        with self._entry_lock:
            self._entry_count += 1
            if self._entry_count == 1:
                self._saved_state = (_LOGGER.level, _LOGGER.propagate)
                _LOGGER.addHandler(self)
                _LOGGER.setLevel(_LOGGER.level or logging.INFO)
                _LOGGER.propagate = False

    def __exit__(self, *exception: object) -> None:
        with self._entry_lock:
            self._entry_count -= 1
            if not self._entry_count:
                level, _LOGGER.propagate = self._saved_state
                _LOGGER.setLevel(level)
                _LOGGER.removeHandler(self)


_STDERR_HANDLER = _StderrHandler()


class StageProgress:
    """The status of one stage and the progress of its current task. It is thread-safe."""

    def __init__(self, name: str, bar: rich.progress.Progress) -> None:
        self._name = name
        self._bar = bar
        self._lock = threading.Lock()
        self._last_log_time = time.monotonic()
        bar.add_task(name, total=None)

    @property
    def _task(self) -> rich.progress.Task:
        return self._bar.tasks[0]

    def set_status(self, status: str) -> None:
        with self._lock:
            self._bar.update(self._task.id, description=f"{self._name}: {status}")
            self._log_if_due()

    def report_progress(self, completed: float, total: float) -> None:
        """A different `total` or a lower `completed` starts a new task. The bar pulses between tasks."""
        with self._lock:
            task = self._task
            if completed >= total or total != task.total or completed < task.completed:
                self._bar.remove_task(task.id)
                self._bar.add_task(task.description, total=total if completed < total else None)
            self._bar.update(self._task.id, completed=completed)
            self._log_if_due()

    def _log_if_due(self) -> None:
        if self._bar.disable and time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS:
            task, seconds = self._task, self._task.time_remaining
            estimate = (
                "" if seconds is None else f" ({task.percentage:.0f}% done, about {timedelta(seconds=seconds)} left)"
            )
            _LOGGER.info("%s%s", task.description, estimate)
            self._last_log_time = time.monotonic()


class Progress:
    """Shows the log on standard error. If `quiet`, it is left to the application's logging configuration."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._show_log = contextlib.nullcontext() if quiet else _STDERR_HANDLER

    def log_message(self, message: str) -> None:
        with self._show_log:
            _LOGGER.info(message)

    @contextlib.contextmanager
    def track_stage(self, name: str) -> Iterator[StageProgress]:
        start_time = time.monotonic()
        console = Console(stderr=True, highlight=False, markup=False, force_jupyter=False)
        bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(compact=True),
            console=console,
            transient=True,
            speed_estimate_period=_SPEED_WINDOW_SECONDS,
            disable=self._quiet or not console.is_terminal,
        )
        with self._show_log, contextlib.nullcontext() if bar.disable else bar:
            yield StageProgress(name, bar)
        self.log_message(f"{name:<16}{time.monotonic() - start_time:6.1f} s")
