"""`prediction.code_vectors`, on a plan in which each patient's codes come from one of several clusters."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from claims_spark import Results
from claims_spark.prediction.cohort.splits import SINGLE_FOLD, compute_split_buckets
from claims_spark.prediction.features import vector_fitting
from claims_spark.prediction.features.ablation import FeatureAblations
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.families.code_vectors import CodeVectorFamily
from claims_spark.prediction.models.serialization import read_model
from claims_spark.stages.cohort import COHORTS
from claims_spark.storage import parquet
from tests.helpers.support import build_input_config, run_pipeline, run_with_config, write_input_file

pytestmark = pytest.mark.slow
PATIENT_COUNT = 2000
IDS = np.array([f"p{index}" for index in range(PATIENT_COUNT)])
IS_TRAINING = np.isin(compute_split_buckets(pa.array(IDS), 0), SINGLE_FOLD.train)
CLUSTERS = np.arange(PATIENT_COUNT) % 5
#: Each rare code's cluster, and its number of training patients. Cluster 0 has the high risk.
RARE_CODES = {"RISKY": (0, 14), "SAFE": (3, 14), "TINY": (0, 6)}
FORECAST = {"index_date": ["2014-12-31", "2015-12-31"], "run_out_days": 0}


def generate_claims():
    """Return three years of claims. The outcome, `T`, is independent of the rare codes within a cluster."""
    rng = np.random.default_rng(0)
    frames = []
    for year in (2014, 2015, 2016):
        patients = np.repeat(np.arange(PATIENT_COUNT), 4)
        codes = [f"C{cluster}X{rng.integers(12)}" for cluster in CLUSTERS[patients]]
        days = pd.Timestamp(year, 1, 1) + pd.to_timedelta(rng.integers(365, size=len(codes)), "D")
        frames.append(pd.DataFrame({"id": IDS[patients], "dx": codes, "day": days}))
        frames.append(build_claims(rng.random(PATIENT_COUNT) < np.where(CLUSTERS == 0, 0.3, 0.02), "T", year + 1))
    for code, (cluster, count) in RARE_CODES.items():
        frames.append(build_claims(np.flatnonzero(IS_TRAINING & (cluster == CLUSTERS))[:count], code, 2014))
    claims = pd.concat(frames)
    return claims[claims.day < "2017"]


def build_claims(patients, code, year):
    days = pd.Timestamp(year, 1, 1) + pd.to_timedelta(np.arange(PATIENT_COUNT) % 365, "D")
    return pd.DataFrame({"id": IDS[patients], "dx": code, "day": days[patients]})


def build_config(directory, claims, **prediction):
    write_input_file(directory, "claims.csv", claims.to_csv(index=False))
    defaults = {"targets": ["T"], "code_vectors": True, "models": ["logistic"], "cross_validate": False, "min_codes": 0}
    return build_input_config(directory, {"system": "made_up", "date": "day"}, prediction=defaults | prediction)


def fit_vectors(directory, claims, engine="embedded", **prediction):
    """Return the stored family, after the `cohort` stage."""
    results = run_pipeline(build_config(directory, claims, **prediction), "cohort", engine=engine)
    stored = parquet.read_table(results.root / results.manifest.stages["cohort"].directory / COHORTS)
    return FeatureEncoder.from_specs(json.loads(stored["json"][0].as_py())["features"]).get_family(CodeVectorFamily)


@pytest.fixture(scope="module")
def claims():
    return generate_claims()


@pytest.fixture(scope="module")
def config(tmp_path_factory, claims):
    config = build_config(tmp_path_factory.mktemp("vectors"), claims, forecast=FORECAST)
    run_pipeline(config, "train")
    return config


@pytest.fixture(scope="module")
def model_directory(config):
    results = Results(config["output"]["path"])
    return results.root / "models" / results.facts("train")["targets"]["T"]["models"]["logistic"]


@pytest.fixture(scope="module")
def scores(config, claims, model_directory, tmp_path_factory):
    """The scores of the plan and of two further patients, each of whom has only the rare code that is their id."""
    added = pd.DataFrame({"id": ["RISKY", "SAFE"], "dx": ["RISKY", "SAFE"], "day": pd.Timestamp(2014, 6, 1)})
    later = build_config(tmp_path_factory.mktemp("scores"), pd.concat([claims, added]), forecast=FORECAST)
    result = run_with_config("score", later, "--model", model_directory, "--as-of", "2014-12-31")
    assert result.code == 0, result.err
    return Results(later["output"]["path"]).table("scores").to_pandas().set_index("patient_id")


def test_rare_code_takes_the_risk_of_its_neighbors(model_directory):
    model = read_model(model_directory)
    features = model.metadata.features
    columns = [features.column_by_name[f"made_up:{code}"] for code in ("RISKY", "SAFE")]
    presence = sparse.csr_array(np.eye(len(features.names), dtype=np.float32)[columns])

    risky, safe = model.predict_logits(features.sum_code_vectors(presence))

    assert risky - safe > 0.2


def test_reason_names_the_rare_code(scores):
    assert scores.probability["RISKY"] > scores.probability["SAFE"]
    assert any("RISKY" in reason for reason in scores.reasons["RISKY"])
    assert not scores.reasons.explode().str.contains("vector").any()


def test_ablation_equals_encoding_without_the_code(model_directory):
    features = read_model(model_directory).metadata.features
    features = FeatureEncoder((features.families[0], features.get_family(CodeVectorFamily)))
    tokens = ["made_up:C0X1", "made_up:C2X5", "made_up:RISKY"]
    matrix = features.encode(pa.record_batch({"codes": [tokens]})).matrix

    ablations = FeatureAblations.from_matrix(matrix, features, len(features.categories))

    remaining = [sorted(set(tokens) - {features.categories[reason]}) for reason in ablations.reason_indices]
    expected = features.encode(pa.record_batch({"codes": remaining})).matrix
    np.testing.assert_array_equal(ablations.apply(matrix).toarray(), expected.toarray())


def test_code_of_ten_patients_or_fewer_has_no_vector(tmp_path, claims):
    tokens = fit_vectors(tmp_path, claims, min_patients=2).tokens

    assert "made_up:RISKY" in tokens
    assert "made_up:TINY" not in tokens


def is_near_high_risk_cluster(family, code):
    """Return whether the vector of `code` is nearer to the codes of cluster 0 than to those of cluster 3."""
    (vector,) = family.get_vectors([f"made_up:{code}"])
    assert vector.any()
    high, low = (family.get_vectors([f"made_up:C{cluster}X{index}" for index in range(12)]) for cluster in (0, 3))
    return bool((high @ vector).mean() > (low @ vector).mean())


@pytest.mark.parametrize("guard", [None, "select_earliest_rows"], ids=["guarded", "planted leak"])
def test_training_horizons_do_not_reach_the_vectors(tmp_path, claims, monkeypatch, guard):
    """Cluster 0 gets `SAFE` in the first horizon, which is also the second look-back."""
    if guard:
        monkeypatch.setattr(vector_fitting, guard, lambda rows: rows)
    marked = pd.concat([claims, build_claims(CLUSTERS == 0, "SAFE", 2015)])

    family = fit_vectors(tmp_path, marked, forecast=FORECAST)

    assert is_near_high_risk_cluster(family, "SAFE") == bool(guard)


@pytest.mark.parametrize("guard", [None, "select_training_rows"], ids=["guarded", "planted leak"])
def test_held_out_outcomes_do_not_reach_the_vectors(tmp_path, claims, monkeypatch, guard):
    """`SAFE` marks exactly those validation and test patients who have the outcome, most of whom are in cluster 0."""
    if guard:
        monkeypatch.setattr(vector_fitting, guard, lambda splits, block: block.to_record_batch())
    marker = build_claims(~IS_TRAINING & np.isin(IDS, claims.id[claims.dx == "T"]), "SAFE", 2014)

    family = fit_vectors(tmp_path, pd.concat([claims, marker]))

    assert is_near_high_risk_cluster(family, "SAFE") == bool(guard)


def test_no_target_reaches_the_vectors_that_targets_share(tmp_path, claims):
    """Each of two targets is an input of the other, so both have a column in the shards."""
    targets = ["T", "C1X0"]
    shifted_ids = claims.id.map(dict(zip(IDS, np.roll(IDS, 1), strict=True)))
    moved = claims.assign(id=claims.id.where(~claims.dx.isin(targets), shifted_ids))

    original, changed = (fit_vectors(tmp_path, rows, targets=targets) for rows in (claims, moved))

    assert original == changed
    assert not {"made_up:T", "made_up:C1X0"} & set(original.tokens)


def test_vectors_match_across_engines(spark, tmp_path, claims):
    embedded, on_spark = (fit_vectors(tmp_path / engine, claims, engine) for engine in ("embedded", "spark"))

    assert embedded == on_spark
