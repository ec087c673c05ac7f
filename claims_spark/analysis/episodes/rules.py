"""The mapping from codes to episode types. An episode type is a diagnosis category, or else a cluster."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array
from claims_spark.embedding.cooccurrence.equivalent_codes import EquivalentCodes, get_table_codes
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.storage.arrow_types import BOOLEAN, INT, STRING
from claims_spark.terminology.systems import registry
from claims_spark.terminology.systems.concepts import INGREDIENT
from claims_spark.terminology.systems.registry import ICD_DIAGNOSES, Code

_ANCILLARY_SYSTEMS = {registry.NDC, INGREDIENT, registry.LOINC}
_EPISODE_TYPE_SCHEMA = pa.schema({"cluster": INT, "system": STRING, "code": STRING, "chronic": BOOLEAN})


def _get_diagnosis_category(code: Code, equivalent_codes: EquivalentCodes) -> Code | None:
    """Return the ICD category under which `code` is counted, or None if it is not an ICD diagnosis."""
    system, value = equivalent_codes.get(code, code)
    return (system, registry.get_code_category(system, value)) if system in ICD_DIAGNOSES else None


@dataclass(frozen=True)
class _ClusteredCode:
    code: Code
    cluster: int
    patient_count: int


def _build_category_row(name: Code, members: list[_ClusteredCode]) -> dict[str, object]:
    """Assign a category the cluster of its most frequent code. It is chronic if its chronic codes have the majority."""
    chronic = [member for member in members if registry.get_code_system(member.code[0]).is_chronic(member.code[1])]
    chronic_count = sum(member.patient_count for member in chronic)
    return {
        "cluster": max(members, key=lambda member: member.patient_count).cluster,
        "system": name[0],
        "code": name[1],
        "chronic": 2 * chronic_count > sum(member.patient_count for member in members),
    }


@dataclass(frozen=True)
class EpisodeRule:
    """The episode `types`, one per row, and the row index of each of `codes`, which are sorted by token.

    A type that is a cluster has a null `system` and `code`. A `chronic` type has one episode per calendar year. For
    any other type, a gap of more than `gap_days` between two events starts a new episode.
    """

    types: pa.Table
    codes: Vocabulary
    type_by_code: Array
    gap_days: int

    @classmethod
    def from_clusters(
        cls, clusters: pa.Table, codes: pa.Table, equivalent_codes: EquivalentCodes, by_category: bool, gap_days: int
    ) -> Self:
        """Build the rule. A diagnosis in `codes` with no cluster joins its category, if a code of that has one."""
        categories: dict[Code, list[_ClusteredCode]] = defaultdict(list)
        cluster_by_code = {}
        # Beside other codes, a fill or a lab result neither starts nor prolongs an episode.
        has_other_codes = set(clusters["system"].to_pylist()) - _ANCILLARY_SYSTEMS
        skipped_systems = _ANCILLARY_SYSTEMS if has_other_codes else set()
        patient_counts = clusters["patients"].fill_null(0).to_pylist()
        for member in map(_ClusteredCode, get_table_codes(clusters), clusters["cluster"].to_pylist(), patient_counts):
            if by_category and (name := _get_diagnosis_category(member.code, equivalent_codes)):
                categories[name].append(member)
            elif member.code[0] not in skipped_systems:
                cluster_by_code[member.code] = member.cluster

        names, other_clusters = sorted(categories), sorted(set(cluster_by_code.values()))
        rows = [_build_category_row(name, categories[name]) for name in names]
        rows += [{"cluster": cluster} for cluster in other_clusters]
        type_indices: dict[object, int] = {key: index for index, key in enumerate([*names, *other_clusters])}

        type_by_code = {code: type_indices[cluster] for code, cluster in cluster_by_code.items()}
        for code in get_table_codes(codes.filter(pc.is_in(codes["system"], pa.array(ICD_DIAGNOSES)))):
            if (name := _get_diagnosis_category(code, equivalent_codes)) in categories:
                type_by_code[code] = type_indices[name]
        ordered = sorted(type_by_code, key=registry.format_code_token)
        types = pa.Table.from_pylist(rows, _EPISODE_TYPE_SCHEMA)
        return cls(types, Vocabulary.from_codes(ordered), np.array([type_by_code[code] for code in ordered]), gap_days)
