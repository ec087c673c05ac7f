"""The fraction of the fills whose NDC has an ingredient, which `check` reports."""

from dataclasses import dataclass

from claims_spark.ingest.reconciliation.schema import Reconciliation
from claims_spark.ingest.reference.groupings import read_groupings
from claims_spark.pipeline.runner import Pipeline
from claims_spark.stages.ingest import CODES
from claims_spark.storage import parquet
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.systems.registry import NDC

# A directory of the claims' own years leaves only supplies and supplements, which are about 5% of the fills.
_MIN_EXPECTED_FRACTION = 0.9


@dataclass(frozen=True)
class DrugCounts:
    """The distinct `fills` by patient, day and NDC, and those `recognized`. The field names are `--json` keys."""

    fills: int
    recognized: int
    recognized_share: float
    ingredients: int


def count_drugs(pipeline: Pipeline, reconciliation: Reconciliation, directory: StoragePath) -> DrugCounts | None:
    """Count the fills of the ingest result in `directory`, with any newer NDC directory in `groupings`."""
    if NDC not in reconciliation.systems:
        return None
    files = pipeline.config.groupings
    drugs = read_groupings(files, reconciliation.diagnosis_systems, pipeline.engine.resolve_path).drugs
    packages = [row for row in parquet.read_table(directory / CODES).to_pylist() if row["system"] == NDC]
    fills = sum(row["events"] for row in packages)
    recognized = sum(row["events"] for row in packages if drugs.get_ingredients(row["code"]))
    ingredients = {name for row in packages for name in drugs.get_ingredients(row["code"])}
    return DrugCounts(fills, recognized, recognized / fills, len(ingredients))


def print_drug_counts(counts: DrugCounts) -> None:
    print(
        f"\nDrugs: {counts.recognized_share:.1%} of the {counts.fills:,} fills with an NDC were recognised. "
        f"Distinct ingredients: {counts.ingredients:,}."
    )
    if counts.recognized_share < _MIN_EXPECTED_FRACTION:
        print("The others are used as packages. To recognise more, add a newer copy of FDA's product.txt to groupings.")
