"""Errors that a user can fix. A message names the cause and the fix, and never contains patient data."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any


class ClaimsError(Exception):
    """An error that its message fully explains. `exit_code` identifies the error class to a scheduler."""

    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(message)
        #: Extra keys for the `--json` output.
        self.details: dict[str, object] = {}


class ConfigError(ClaimsError):
    """The config or the command line is invalid."""

    exit_code = 2


class DataError(ClaimsError):
    """The input, a stored table or a saved model cannot be used."""

    exit_code = 3


class SetupError(ClaimsError):
    """The environment lacks a requirement: Java, jars, an optional dependency or disk space."""

    exit_code = 4


class BusyError(ClaimsError):
    """Another run holds the lock on the output directory."""

    exit_code = 5


class TaskError(Exception):
    """An unexpected task failure. The cause may quote a row, so only its class and source line are reported."""


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a message suffix that suggests the closest of `choices` to `name`, or an empty string if none is close."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), choices_by_key, n=1)
    return f"; did you mean {choices_by_key[matches[0]]}?" if matches else ""


def build_unknown_name_error(noun: str, name: str, choices: Collection[str]) -> ConfigError:
    """Return the error for a `name` that is not in `choices`. It suggests the closest choice, or else lists all."""
    return ConfigError(f"no {noun} {name}{format_suggestion(name, choices) or '; choose from ' + ', '.join(choices)}")


def format_validation_error(problems: Sequence[Mapping[str, Any]]) -> str:
    """Return the keys and messages of pydantic's first `problems`. Their values are omitted: they may be private."""
    return "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}" for problem in problems[:3])
