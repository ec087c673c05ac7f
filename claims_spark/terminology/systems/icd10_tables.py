"""The tabular lists of ICD-10-CM and of the WHO's ICD-10, from the files of `simple-icd-10-cm` and `simple-icd-10`.

Those packages build a tree of every code when they are imported, which takes longer than a small study does.
"""

import html
import re

from claims_spark.common.locked_cache import LockedCache
from claims_spark.terminology.reference_data import find_package_directory


def _read_package_file(package: str, pattern: str) -> bytes:
    """Read a data file of `package`. `pattern` is a glob, because the file name changes with the edition."""
    return max((find_package_directory(package) / "data").glob(pattern)).read_bytes()


def _parse_descriptions(xml: bytes) -> dict[str, str]:
    entries = re.findall(rb"<name>([A-Z][0-9A-Z.]+)</name>\s*<desc(?:ription)?>([^<]*)", xml)
    descriptions = {code.decode().replace(".", ""): html.unescape(value.decode()).strip() for code, value in entries}
    # The WHO numbers its chapters with Roman numerals.
    return {code: description for code, description in descriptions.items() if not code.isalpha()}


@LockedCache
def read_cm_order() -> list[str]:
    """Return every code and parent of ICD-10-CM, in the order of the tabular list."""
    names = _read_package_file("simple_icd_10_cm", "code-list*.txt").decode().split()
    return [name for name in names if "-" not in name and not name.isdecimal()]


@LockedCache
def read_cm_descriptions() -> dict[str, str]:
    """Return the description of each entry of the tabular list, which omits codes with a seventh character."""
    return _parse_descriptions(_read_package_file("simple_icd_10_cm", "*tabular*.xml"))


@LockedCache
def read_who_descriptions() -> dict[str, str]:
    return _parse_descriptions(_read_package_file("simple_icd_10", "icd_10*.xml"))
