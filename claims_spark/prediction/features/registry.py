"""The registered feature families, and their conversion to and from stored specs."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from claims_spark.errors import DataError
from claims_spark.prediction.features.base import FeatureFamily
from claims_spark.prediction.features.families import (
    code_vectors,
    codes,
    coverage,
    custom,
    demographics,
    drug_counts,
    drug_supply,
    hcc_scores,
    index_event,
    labs,
    risk_scores,
    utilization,
)

#: In the column order of a new model. A saved model has its own list, so a change here does not affect it.
FAMILIES: dict[str, type[FeatureFamily]] = {
    family.name: family
    for family in (
        codes.CodePresenceFamily,
        demographics.DemographicsFamily,
        codes.CodeDetailsFamily,
        drug_counts.DrugCountFamily,
        drug_supply.DrugSupplyFamily,
        risk_scores.RiskScoreFamily,
        hcc_scores.HccScoreFamily,
        utilization.UtilizationFamily,
        coverage.CoverageFamily,
        index_event.IndexEventFamily,
        labs.LabFamily,
        custom.CustomFamily,
        code_vectors.CodeVectorFamily,
    )
}


@cache
def _get_adapter(family_class: type[FeatureFamily]) -> TypeAdapter[FeatureFamily]:
    return TypeAdapter(family_class)


def serialize_family(family: FeatureFamily) -> dict[str, Any]:
    """Return the spec of `family`: its name, its version and its fields, as JSON values."""
    fields: dict[str, Any] = _get_adapter(type(family)).dump_python(family, mode="json")
    return {"family": family.name, "version": family.version} | fields


def parse_family(spec: Mapping[str, Any]) -> FeatureFamily:
    """Return the family that `spec` describes. Raise DataError if its name, its version or a key is unknown."""
    fields = dict(spec)
    name, version = fields.pop("family", None), fields.pop("version", None)
    if name not in FAMILIES:
        raise DataError(f"the model uses the feature family {name}, which this release lacks: upgrade claims-spark")
    family_class = FAMILIES[name]
    if not isinstance(version, int) or version > family_class.version:
        raise DataError(
            f"the model uses version {version} of the feature family {name}, but this release reads up to version "
            f"{family_class.version}: upgrade claims-spark"
        )
    if version < family_class.version:
        fields = family_class.upgrade_spec(fields, version)
    try:
        return _get_adapter(family_class).validate_python(fields)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        raise DataError(f"the feature family {name} has an invalid spec ({problems}): train the model again") from None
