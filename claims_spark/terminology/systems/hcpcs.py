"""HCPCS, which includes CPT. Its descriptions are licensed, so none is built in."""

import re
from collections.abc import Mapping
from functools import cached_property

from claims_spark.terminology.systems.base import CodeSystem, Rewrite
from claims_spark.terminology.systems.concepts import RBCS
from claims_spark.terminology.systems.procedure_groups import get_rbcs_groups, read_main_rbcs_groups

_CODE = r"[0-9A-Z]\d{3}[0-9A-Z]"


class Hcpcs(CodeSystem):
    name = "hcpcs"
    display_name = "HCPCS"
    synonyms = ("cpt",)
    code_type = "procedures"
    group_system = RBCS
    pattern = re.compile(_CODE, re.ASCII)
    # A modifier, such as the 25 of `99213-25`, qualifies the service and is not part of the code.
    rewrites = (Rewrite(rf"(?i)\b({_CODE})(?:[-:, ]+[0-9A-Z]{{2}}\b)+($|[^\w.])", r"\1\2"),)

    def normalize(self, raw_code: str) -> str:
        """Strip modifiers, and the `.0` that a float column adds."""
        with_suffix = re.fullmatch(rf"({_CODE})(\.0|([-:][0-9A-Z]{{2}})+)", raw_code)
        return with_suffix[1] if with_suffix else raw_code

    @cached_property
    def groups(self) -> Mapping[str, str]:
        return read_main_rbcs_groups()

    @cached_property
    def group_names(self) -> set[str]:
        return {name for code in self.groups for name in get_rbcs_groups(code)}

    def get_secondary_groups(self, code: str) -> list[str]:
        return get_rbcs_groups(code)
