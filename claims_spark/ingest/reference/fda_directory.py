"""Reading of FDA's NDC directory as downloaded: `product.txt`, or the `ndctext.zip` that contains it."""

import csv
import gzip
import io
import re
import zipfile
from functools import lru_cache

from claims_spark.errors import DataError
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.drugs.directory import BUILT_IN_DIRECTORY, DrugTables
from claims_spark.terminology.drugs.fda_products import Listing, build_drug_tables

_NDC_COLUMN = "PRODUCTNDC"
_SUBSTANCE_COLUMN = "SUBSTANCENAME"
_PRODUCT_FILES = ("product.txt", "product.xls")
_PRODUCT_NDC = re.compile(r"(\d{4,5})-(\d{3,4})")


def _decompress(path: StoragePath) -> bytes:
    """Return the content of `path`, or of the product file if it is an archive."""
    content = path.read_bytes()
    if path.name.lower().endswith(".gz"):
        return gzip.decompress(content)
    if not path.name.lower().endswith(".zip"):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist() if name.lower().rpartition("/")[2] in _PRODUCT_FILES]
        return archive.read(names[0]) if names else b""


def _parse_listings(content: str, path: StoragePath) -> list[Listing]:
    """Parse FDA's tab-separated file, whose quotes are literal, or a comma-separated copy of it."""
    lines = io.StringIO(content, newline="")
    is_tab_separated = "\t" in content.partition("\n")[0]
    rows = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE) if is_tab_separated else csv.reader(lines)
    header = [name.strip('" ').upper() for name in next(rows)]
    if _SUBSTANCE_COLUMN not in header:
        raise DataError(f"{path} has no column {_SUBSTANCE_COLUMN}: in `groupings`, give FDA's product.txt")
    listings = []
    for row in rows:
        fields = dict(zip(header, row, strict=False))
        if ndc := _PRODUCT_NDC.search(fields.get(_NDC_COLUMN, "")):
            names = ("NONPROPRIETARYNAME", _SUBSTANCE_COLUMN, "PHARM_CLASSES")
            values = (fields.get(name, "").strip('" ') for name in names)
            listings.append(Listing(ndc[1].zfill(5) + ndc[2].zfill(4), *values))
    if not listings:
        raise DataError(f"{path} has no {_NDC_COLUMN} such as 0093-1048: in `groupings`, give FDA's product.txt")
    return listings


@lru_cache(maxsize=4)
def _read_version(path: StoragePath, size: int, modified_ns: int | None) -> DrugTables | None:
    """Read the file once for all stages. `size` and `modified_ns` are only the cache key."""
    try:
        content = _decompress(path)
    except (zipfile.BadZipFile, gzip.BadGzipFile, EOFError):
        raise DataError(f"{path} is damaged or incomplete: download it again") from None
    if _NDC_COLUMN.encode() not in content.partition(b"\n")[0].upper():
        return None
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    return build_drug_tables(_parse_listings(text, path), BUILT_IN_DIRECTORY.ingredient_names)


def read_fda_directory(path: StoragePath) -> DrugTables | None:
    """Return the tables of the NDC directory at `path`, or None if that is another kind of file."""
    info = path.get_info()
    return _read_version(path, info.size, info.modified_ns) if info and not info.is_directory else None
