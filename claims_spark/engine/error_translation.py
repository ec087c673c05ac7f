"""Spark and system failures as `ClaimsError`. Spark's messages can quote a row, so they are dropped."""

import contextlib
import re
import traceback
from collections.abc import Iterator

from claims_spark.engine.environment import DELTA_HELP
from claims_spark.errors import ClaimsError, ConfigError, DataError, SetupError, TaskError

_NO_DELTA = re.compile(
    r"DATA_SOURCE_NOT_FOUND.*delta|(NotFound|NoClassDef|NoSuchMethod)\w*.*delta|DELTA_CONFIGURE_SPARK|near "
    r"'HISTORY'|Cannot find catalog plugin.*Delta",
    re.I,
)
_PACKAGE_ERRORS = {error_type.__name__: error_type for error_type in (ConfigError, DataError, SetupError)}
_FULL_DISK = "the disk is full; the last good outputs are intact, so free some space and run again"
_FAILED_CAST = "a filter, query or derived column failed to convert a value: files are read as text, so use try_cast"
_VERBOSE_HINT = "--verbose shows why, but may show patient data"
_EXCEPTION_CLASS = re.compile(r"\b(?:[a-z]\w*\.)*([A-Z]\w*(?:Error|Exception)|ExecutorLostFailure)(?=:| \(|$)")
_STACK_FRAME = re.compile(r"\s+(at |File |raise |\.\.\. )")
_WRAPPERS = ("SparkException", "Py4JJavaError", "PythonException", "TaskError", "Exception")


def _extract_causes(message: str) -> list[str]:
    """Return the error conditions and exception classes in `message`, except for wrappers."""
    if task_error := re.search(r"TaskError: (\w+)", message):
        return [task_error[1]]
    lines = [line for line in message.splitlines() if not _STACK_FRAME.match(line)]
    conditions = re.findall(r"\[([A-Z]+_[A-Z_.]+)\]", message)
    classes = [name for line in lines for name in _EXCEPTION_CLASS.findall(line)]
    return list(dict.fromkeys(conditions + [name for name in classes if name not in _WRAPPERS])) or classes[:1]


def _translate_spark_error(error: Exception, action: str) -> ClaimsError:
    message = str(error)
    if package_error := re.search(rf"claims_spark\.errors\.({'|'.join(_PACKAGE_ERRORS)}): (.*)", message):
        return _PACKAGE_ERRORS[package_error[1]](package_error[2])
    if _NO_DELTA.search(message):
        return SetupError(DELTA_HELP)
    if missing := re.search(r"No module named '[\w.]+'", message):
        return SetupError(f"{missing[0]} on the executors: install claims-spark on every node (docs/spark-submit.md)")
    if "OutOfMemoryError" in message:
        return SetupError(f"Spark ran out of memory in {action}: raise its memory, or lower events_per_task")
    causes = _extract_causes(message) or [type(error).__name__]
    if any(cause.startswith(("CAST_", "CANNOT_PARSE")) for cause in causes):
        return DataError(_FAILED_CAST)
    if "FAILED_READ_FILE.FILE_NOT_EXIST" in causes:
        return DataError(f"in {action}, the executors could not find a file: put the input where every node reaches it")
    if any(cause.startswith("FAILED_READ_FILE") for cause in causes):
        return DataError(f"in {action}, a file is damaged, cut short or not readable ({causes[-1]}); copy it again")
    return ClaimsError(f"Spark failed in {action} ({', '.join(causes)}). {_VERBOSE_HINT}")


def _translate_error(error: Exception, action: str) -> ClaimsError | None:
    message = str(error)
    if "No space left on device" in message or "Disk quota exceeded" in message:
        return SetupError(_FULL_DISK)
    if isinstance(error, OSError):
        return SetupError(f"{action} failed: {error}")
    if isinstance(error, TaskError):
        return ClaimsError(f"{action} failed ({message.splitlines()[0]}). {_VERBOSE_HINT}")
    return _translate_spark_error(error, action) if type(error).__module__.startswith(("pyspark", "py4j")) else None


@contextlib.contextmanager
def translate_errors(action: str, verbose: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        translated = _translate_error(error, action)
        if translated is None:
            raise
        raise translated from (error if verbose else None)


@contextlib.contextmanager
def redact_errors(verbose: bool) -> Iterator[None]:
    """Replace an unexpected error, whose message may quote a row, with its class name and traceback."""
    try:
        yield
    except (ClaimsError, TaskError, OSError):
        raise
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        raise TaskError(f"{type(error).__name__}\n{frames}") from (error if verbose else None)
