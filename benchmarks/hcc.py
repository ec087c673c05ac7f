"""The time to compute HCC scores, against one call of `risk-adjustment-model` for each member."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pyarrow as pa
import risk_adjustment_model

from benchmarks.harness import Bench
from claims_spark.common.arrays import Array, build_list_column
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import ROWS_PER_BLOCK
from claims_spark.prediction.features.families.codes import CodePresenceFamily
from claims_spark.prediction.features.families.hcc_scores import HccEdition, HccScoreFamily
from claims_spark.terminology import hcc
from claims_spark.terminology.systems.registry import ICD10CM, get_code_system

_MEMBER_COUNT = 1_000_000
_PEER_MEMBER_COUNT = 20_000
_MEAN_CODE_COUNT = 12
_MEAN_HCC_CODE_COUNT = 2


@cache
def _load_package_models() -> tuple[risk_adjustment_model.MedicareModelV28, risk_adjustment_model.CommercialModelV08]:
    return (
        risk_adjustment_model.MedicareModelV28(hcc.CmsHccModel.default_year),
        risk_adjustment_model.CommercialModelV08(hcc.HhsHccModel.default_year),
    )


def generate_members(member_count: int, seed: int, code_type_count: int = 1) -> pa.RecordBatch:
    """Return feature rows with 12 diagnoses on average, and 2 more codes that are drawn evenly from the HCC tables.

    An even draw gives more distinct profiles than a real plan has. `code_type_count` 3 adds drugs and procedures.
    """
    rng = np.random.default_rng(seed)
    medicare, commercial = (model.reference_files.category_map for model in _load_package_models())
    system = get_code_system(ICD10CM)
    diagnoses = {*medicare["diag"], *commercial["diag"]}
    tables = {ICD10CM: diagnoses, "ndc": commercial["ndc"], "hcpcs": commercial["proc"]}
    mapped = [f"{name}:{code}" for name in list(tables)[:code_type_count] for code in sorted(tables[name])]
    others = [f"{ICD10CM}:{code}" for code in system.descriptions if code[0] in "RWZ" and code not in diagnoses]
    severity = rng.exponential(size=member_count)
    rows, indices = [], []
    for offset, size, mean in ((0, len(mapped), _MEAN_HCC_CODE_COUNT), (len(mapped), len(others), _MEAN_CODE_COUNT)):
        rows.append(np.repeat(np.arange(member_count), rng.poisson(mean * severity)))
        indices.append(offset + rng.integers(size, size=len(rows[-1])))
    tokens = pa.array(mapped + others).take(np.concatenate(indices))
    columns = {
        "age": rng.integers(0, 100, member_count, np.int32),
        "sex": rng.choice(["F", "M"], member_count),
        "codes": build_list_column(np.concatenate(rows), tokens, member_count),
    }
    return pa.RecordBatch.from_pydict(columns)


def score_with_package(members: pa.RecordBatch) -> Array:
    """Return the package's raw CMS-HCC and HHS-HCC score of each of `members`, from one call for each."""
    medicare, commercial = _load_package_models()
    scores = []
    for member in members.to_pylist():
        age, sex = member["age"], member["sex"]
        diagnoses, drugs, procedures = (
            [token.split(":")[1] for token in member["codes"] if token.startswith(system)]
            for system in (ICD10CM, "ndc", "hcpcs")
        )
        entitlement, population = ("1", "CND") if age < 65 else ("0", "CNA")
        cms = medicare.score(sex, entitlement, False, diagnoses, age=age, population=population)
        hhs = commercial.score(sex, "Silver", 1, 365, diagnoses, drugs, procedures, age=age)
        scores.append([cms.score_raw, hhs.score_raw])
    return np.array(scores)


def score_with_family(members: pa.RecordBatch) -> Array:
    """Return the same scores as a model's inputs have them, in blocks of the size that a study uses."""
    family = HccScoreFamily(tuple(HccEdition(name, model.default_year, "") for name, model in hcc.HCC_MODELS.items()))
    encoder = FeatureEncoder((CodePresenceFamily(), family))
    blocks = (members[start : start + ROWS_PER_BLOCK] for start in range(0, len(members), ROWS_PER_BLOCK))
    return np.expm1(np.vstack([encoder.encode(block).matrix.toarray() for block in blocks]).astype(np.float64))


def _score_uncached(score: Callable[[pa.RecordBatch], Array], members: pa.RecordBatch) -> Array:
    hcc.load_hcc_model.cache_clear()
    return score(members)


def run_hcc(bench: Bench) -> None:
    """Time both scores of a million members on one core. The package's time is scaled up from a sample."""
    members = generate_members(_MEMBER_COUNT, bench.seed)
    ours = bench.time_call(partial(_score_uncached, score_with_family, members))
    theirs = bench.time_call(partial(score_with_package, members[:_PEER_MEMBER_COUNT]))
    difference = np.abs(ours.value[:_PEER_MEMBER_COUNT] - theirs.value).max()
    peer_seconds = theirs.seconds * _MEMBER_COUNT / _PEER_MEMBER_COUNT
    bench.print_row("Both HCC scores", "Ours", "One call for each member", "Largest difference")
    bench.print_row(f"{_MEMBER_COUNT:,} members", f"{ours.seconds:.3g} s", f"{peer_seconds:.3g} s", f"{difference:.1g}")
