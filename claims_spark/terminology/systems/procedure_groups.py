"""The groups of procedures: CMS's RBCS for HCPCS, and AHRQ's CCS for ICD-9 and ICD-10-PCS."""

from collections.abc import Mapping

from claims_spark.terminology.reference_data import read_bundled_table

RBCS_TABLE = "rbcs_groups.txt.gz"
CCS_TITLES_TABLE = "ccs_procedure_titles.txt"
#: Separates a code's RBCS family, if it has one, from its subcategory.
RBCS_SEPARATOR = "|"


def get_ccs_table_name(system: str) -> str:
    return f"ccs_{system}.txt.gz"


def read_ccs_groups(system: str) -> Mapping[str, str]:
    """Return the CCS group of each code of `system`, such as `58 Hemodialysis`."""
    names = {number: f"{number} {title}" for number, title in read_bundled_table(CCS_TITLES_TABLE).items()}
    return {code: names[number] for code, number in read_bundled_table(get_ccs_table_name(system)).items()}


def get_rbcs_groups(code: str) -> list[str]:
    """Return the RBCS groups of a listed HCPCS `code`, the most specific first."""
    return read_bundled_table(RBCS_TABLE)[code].split(RBCS_SEPARATOR)


def read_main_rbcs_groups() -> Mapping[str, str]:
    return {code: get_rbcs_groups(code)[0] for code in read_bundled_table(RBCS_TABLE)}
