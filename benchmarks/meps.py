"""MEPS loaders and embedding metrics, shared by the benchmarks and the tests on public data."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes

from claims_spark.embedding import evaluation
from claims_spark.embedding.embeddings import normalize_rows
from claims_spark.terminology.groupings import Grouping

#: The panels of the ICD-9 years. The defaults were tuned on 12, 15, 20 and 21.
ICD9_PANELS = (12, 15, 16, 17)
HELD_OUT_PANELS = (16, 17)
SOURCE = {"patient": "member", "date": "date", "diagnoses": "dx*", "version": "icd", "claim": "claim", "amount": "paid"}
#: The additional keys of the source, and the patient table, that a forecast uses.
FORECAST_SOURCE = SOURCE | {"setting": "setting", "discharge": "discharge"}
PATIENTS = {"patient": "member", "sex": "sex", "birth_date": "birth", "death_date": "death"}
PATIENTS |= {"coverage_start": "start", "coverage_end": "end"}

_MIN_RELATEDNESS_PATIENTS = 11
_MIN_OVERLAP_PATIENTS = 100
_NEIGHBOR_COUNT = 10

#: A vector for each code, as a row of a frame.
Vectors = pd.DataFrame


@cache
def _read_all_claims(data: Path) -> pd.DataFrame:
    return pd.read_csv(data / "meps_plan/claims.csv.gz", dtype=str)


def read_claims(data: Path, panels: Sequence[int] | None = None) -> pd.DataFrame:
    rows = _read_all_claims(data)
    return rows[rows.member.str[:2].astype(int).isin(panels)] if panels else rows


def split_patients_in_half(rows: pd.DataFrame, patient: str, seed: int = 0) -> list[pd.DataFrame]:
    """Split `rows` into two random halves that have no value of the column `patient` in common."""
    indices, patients = pd.factorize(rows[patient], sort=True)
    half = np.random.default_rng(seed).permutation(len(patients))[indices] % 2
    return [rows[half == 0], rows[half == 1]]


@cache
def get_category_groups() -> dict[str, str]:
    """Return the most common CCS group among the children of each three-digit ICD-9 category, except E codes."""
    children: dict[str, Counter[str]] = defaultdict(Counter)
    for code, group in Grouping().get_table("icd9cm").items():
        if len(code) >= 3 and not code.startswith("E"):
            children[code[:3]][group] += 1
    return {category: groups.most_common(1)[0][0] for category, groups in children.items()}


def get_condition_vectors(embeddings: Any) -> Vectors:
    conditions = embeddings.conditions
    return pd.DataFrame(conditions.vectors, [code for _, code in conditions.codes])


def compute_category_relatedness(vectors: Vectors, patients: pd.Series) -> float:
    """Return the CCS relatedness of the categories that have at least 11 patients."""
    common = vectors[patients.reindex(vectors.index) >= _MIN_RELATEDNESS_PATIENTS]
    return float(
        evaluation.compute_relatedness(common.to_numpy(), [get_category_groups().get(code) for code in common.index])
        or 0
    )


def compute_split_half_overlap(first: Vectors, second: Vectors, patients: pd.Series) -> float:
    """Return the mean overlap of two fits' ten nearest neighbors, among codes with at least 100 patients in all."""
    codes = patients.index[patients >= _MIN_OVERLAP_PATIENTS].intersection(first.index).intersection(second.index)
    neighbors = [
        evaluation.find_nearest_rows(normalize_rows(half.loc[codes].to_numpy()), np.arange(len(codes)), _NEIGHBOR_COUNT)
        for half in (first, second)
    ]
    return (
        float(np.mean([len(set(left) & set(right)) for left, right in zip(*neighbors, strict=True)])) / _NEIGHBOR_COUNT
    )


def compute_aligned_cosines(first: Vectors, second: Vectors) -> pd.Series:
    """Return each shared code's cosine similarity after Procrustes alignment of `first` to `second`."""
    codes = first.index.intersection(second.index)
    left, right = (normalize_rows(fit.loc[codes].to_numpy()) for fit in (first, second))
    rotation, _ = orthogonal_procrustes(left, right)
    return pd.Series((left @ rotation * right).sum(axis=1), codes)
