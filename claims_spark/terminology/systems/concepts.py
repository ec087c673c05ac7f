"""The systems of the concepts that codes roll up to. A concept's code is its name, so it needs no table."""

import re

from claims_spark.terminology.systems.base import CodeSystem

INGREDIENT = "ingredient"
DRUG_CLASS = "drug_class"
RBCS = "rbcs"
CCS_PROCEDURES = "ccsproc"
CCS = "ccs"
CCSR = "ccsr"
HCC = "hcc"
CUSTOM_GROUP = "group"
#: The prefixes under which a user may name a drug class, and an ingredient or a class.
CLASS_PREFIXES = (DRUG_CLASS, "class")
DRUG_PREFIXES = (INGREDIENT, "drug", "ndc", *CLASS_PREFIXES)

_GROUP_NUMBER = re.compile(r"^(\d+|[A-Z]{3}\d{3}) ")


class ConceptSystem(CodeSystem):
    def get_description(self, code: str) -> str | None:
        """Return the name without AHRQ's group number. An identifier, such as `12` or `CKD`, has no description."""
        if not any(map(str.islower, code)):
            return None
        return _GROUP_NUMBER.sub("", code) if self.name in (CCS, CCSR, CCS_PROCEDURES) else code


CONCEPT_SYSTEMS = {
    name: ConceptSystem(name) for name in (INGREDIENT, DRUG_CLASS, RBCS, CCS_PROCEDURES, CCS, CCSR, HCC, CUSTOM_GROUP)
}
