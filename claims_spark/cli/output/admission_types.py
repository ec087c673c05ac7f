"""The lines that say how much of each admission target is maternity or planned."""

from claims_spark.outputs.results import Results
from claims_spark.outputs.schemas import ADMISSION_TYPES
from claims_spark.stages.ingest import CODES
from claims_spark.terminology.systems.registry import ICD9_PROCEDURES, ICD10_PROCEDURES


def _has_icd_procedures(results: Results) -> bool:
    return not {ICD9_PROCEDURES, ICD10_PROCEDURES}.isdisjoint(results.table(CODES)["system"].to_pylist())


def print_admission_types(results: Results) -> None:
    """Print a line for each admission target that has an admission."""
    rows = results.table(ADMISSION_TYPES.name).to_pylist() if ADMISSION_TYPES.name in results else []
    targets = dict.fromkeys(row["target"] for row in rows if row["patients"])
    for target in targets:
        shares = [row for row in rows if row["target"] == target]
        listed = ", ".join(f"{row['share']:.0%} {row['admission_type']}" for row in shares)
        remark = "All are cases" if all(row["is_case"] for row in shares) else "Only the unplanned are cases"
        print(f"\nAdmitted patients of {target}, by type of stay: {listed}. {remark}.")
    if targets and not _has_icd_procedures(results):
        print("No claim has an ICD procedure code (source.procedures), so planned surgery counts as unplanned.")
