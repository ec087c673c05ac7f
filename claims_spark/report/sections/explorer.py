"""The data from which the page's script draws the map, the search and the comorbidities."""

import base64
import gzip
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.embedding.evaluation import find_nearest_rows
from claims_spark.privacy.cell_suppression import round_count
from claims_spark.report.projections import project_tsne
from claims_spark.report.sections.codes import VisibleCodes
from claims_spark.report.sections.comorbidities import ComorbidityPairs
from claims_spark.terminology.drugs.directory import BUILT_IN_DIRECTORY
from claims_spark.terminology.systems.concepts import INGREDIENT
from claims_spark.terminology.systems.registry import LOINC, NDC, Code, format_code_label, get_code_system

_NEIGHBOR_COUNT = 8
_MAP_UNITS = 10_000
# Shorter JSON is embedded as it is, so that the file can be inspected as text.
_MAX_UNCOMPRESSED_LENGTH = 1_000_000
_TYPE_NAME_BY_SYSTEM = {INGREDIENT: "drug", NDC: "pharmacy item", LOINC: "lab test"}
_TYPE_NAME_BY_CODE_TYPE = {"diagnoses": "diagnosis", "procedures": "procedure"}


@dataclass(frozen=True)
class CodeSection:
    """The `visible` codes, the `highlighted` rows among them, and `projections` as PNG images by name."""

    visible: VisibleCodes
    script_data: dict[str, Any]
    highlighted: list[int]
    projections: dict[str, bytes]
    pairs: ComorbidityPairs | None

    @staticmethod
    def compress_long_json(text: str) -> str | None:
        """Return `text` gzipped and base64-encoded, or None if it is short enough to embed as it is."""
        if len(text) <= _MAX_UNCOMPRESSED_LENGTH:
            return None
        return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def _get_type_name(system: str) -> str:
    """Return the word for a code of `system`, such as `drug`. A custom system's is its name."""
    return _TYPE_NAME_BY_SYSTEM.get(system) or _TYPE_NAME_BY_CODE_TYPE.get(get_code_system(system).code_type, system)


def _list_related_titles(code: Code) -> list[str]:
    """Return the classes of an ingredient, or the official titles of a code's subdivisions."""
    system, value = code
    if system == INGREDIENT:
        return BUILT_IN_DIRECTORY.get_classes(value)
    code_system = get_code_system(system)
    subdivisions = code_system.get_descendants(value) if code_system.category_length else []
    return [code_system.descriptions[subdivision] for subdivision in subdivisions if subdivision != value]


def _build_keywords(visible: VisibleCodes) -> dict[int, str]:
    """Return the distinct words of each row's related titles, by which "cough" finds the category 786.

    They come from the reference tables, so they say nothing about which subdivisions the claims have.
    """
    keywords = {}
    for row, code in enumerate(visible.embeddings.codes):
        codes = [code, *(equivalent.code for equivalent in visible.equivalent_codes[row])]
        if text := " ".join(title for each in codes for title in _list_related_titles(each)):
            keywords[row] = " ".join(dict.fromkeys(re.findall(r"[\w']+", text.lower())))
    return keywords


def _round_to_integers(values: Array) -> list[Any]:
    return list(np.rint(values).astype(int).tolist())


def build_script_data(visible: VisibleCodes, seed: int) -> dict[str, Any]:
    """Return parallel lists with one item for each code.

    Groups and types are dictionary-encoded, and cosines are scaled by 100. `equivalents` and `keywords` are sparse.
    """
    vectors = visible.vectors
    positions = project_tsne(vectors, seed)
    positions = (positions - positions.min(axis=0)) * _MAP_UNITS / (np.ptp(positions, axis=0).max() or 1)
    neighbors = find_nearest_rows(vectors, np.arange(len(vectors)), _NEIGHBOR_COUNT)
    groups, group_indices = np.unique(visible.groups, return_inverse=True)
    types, type_indices = np.unique([_get_type_name(system) for system, _ in visible.conditions], return_inverse=True)
    return {
        "label": visible.labels,
        "description": visible.descriptions,
        "equivalents": {
            row: [{"label": format_code_label(*each.code), "description": each.description} for each in equivalents]
            for row, equivalents in enumerate(visible.equivalent_codes)
            if equivalents
        },
        "keywords": _build_keywords(visible),
        "patients": list(map(round_count, visible.patient_counts)),
        "group": group_indices.tolist(),
        "groupNames": groups.tolist(),
        "type": type_indices.tolist(),
        "typeNames": types.tolist(),
        "cluster": visible.cluster_ids.tolist(),
        "clusterNames": {cluster.cluster_id: cluster.name for cluster in visible.clusters},
        "x": _round_to_integers(positions[:, 0]),
        "y": _round_to_integers(positions[:, 1]),
        "neighbors": neighbors.tolist(),
        "cosines": _round_to_integers(100 * np.einsum("ik,ijk->ij", vectors, vectors[neighbors])),
    }
