"""Code descriptions: the official ones, and the user's overrides."""

from collections.abc import Mapping

from claims_spark.terminology.systems.registry import get_code_system


def get_official_description(system: str, code: str) -> str | None:
    """Return the official description of a code, parent or category, or None if none is built in."""
    return get_code_system(system).get_description(code)


class Descriptions:
    """Description lookup. Each of `overrides` maps a system to a table; the first match precedes the built-in one."""

    def __init__(self, *overrides: Mapping[str, Mapping[str, str]] | None) -> None:
        self._overrides = [tables for tables in overrides if tables]

    def get_description(self, system: str, code: str) -> str | None:
        matches = (tables[system].get(code) for tables in self._overrides if system in tables)
        return next(filter(None, matches), None) or get_official_description(system, code)
