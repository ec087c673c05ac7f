"""The names of clusters."""

import numpy as np
import pyarrow as pa
import pytest

from claims_spark.analysis.clustering.diagnostics import summarize_clusters
from claims_spark.embedding.embeddings import Embeddings

_COLUMNS = ("system", "code", "description", "group", "patients")


def build_cluster_name(*members):
    table = pa.Table.from_pylist([dict(zip(_COLUMNS, member, strict=True)) for member in members])
    (summary,) = summarize_clusters(Embeddings(table), np.zeros(len(table), int), np.ones(len(table)), None)
    return summary["name"]


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("Malignant neoplasm of trachea, bronchus, and lung", "Malignant neoplasm of trachea, bronchus, and lung"),
        ("Asthma, unspecified type, unspecified", "Asthma"),
        ("Urinary tract infection, site not specified", "Urinary tract infection"),
    ],
)
def test_name_drops_only_qualifiers(description, expected):
    assert build_cluster_name(("icd9cm", "000", description, None, 50)) == expected


def test_name_prefers_diagnosis_then_words_to_bare_code():
    name = build_cluster_name(
        ("ndc", "53885024510", None, None, 900),
        ("hcpcs", "90935", None, "Hemodialysis", 120),
        ("icd10cm", "N186", "End stage renal disease", None, 100),
    )
    assert name == "End stage renal disease; Hemodialysis"
