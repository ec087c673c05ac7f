"""Claims that cross from ICD-9 to ICD-10 give one vocabulary."""

import numpy as np
import pandas as pd
import pytest

from claims_spark.analysis.comorbidity.icd_transition import IcdTransitionFilter
from claims_spark.embedding.cooccurrence.counting import CooccurrenceWindow
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from tests.helpers.report_parser import parse_report
from tests.helpers.support import count_pairs_naively, run_on_rows

# Four families of related conditions, each in both revisions.
FAMILIES = [
    {"25000": "E119", "4019": "I10", "2724": "E785", "2749": "M109"},
    {"486": "J189", "496": "J449", "7862": "R05", "49390": "J45909"},
    {"311": "F329", "30000": "F419", "78052": "G4700", "7840": "R51"},
    {"53081": "K219", "56400": "K5900", "78702": "R110", "78791": "R197"},
]
EQUIVALENT_CODES = {old: new for family in FAMILIES for old, new in family.items()}
SOURCE = {"system": "auto", "version": "icd", "other_codes": {"icd9proc": "old", "icd10pcs": "new"}}
TRANSITION_DAY = 638


@pytest.fixture(scope="module")
def claims():
    """Each patient is seen for a year, mostly for one family. Any visit may have a procedure, whatever it is for."""
    rng, patients = np.random.default_rng(0), 4000
    patient = np.repeat(np.arange(patients), 5)
    family = np.where(rng.random(len(patient)) < 0.7, patient % 4, rng.integers(4, size=len(patient)))
    old = pd.Series(np.array(list(EQUIVALENT_CODES))[4 * family + rng.integers(4, size=len(patient))])
    day = rng.integers(-300, 700, patients)[patient] + rng.integers(0, 365, len(patient))
    is_old = day < TRANSITION_DAY
    procedure = rng.integers(6, size=len(patient))
    return pd.DataFrame(
        {
            "id": patient,
            "day": day,
            "icd": np.where(is_old, 9, 10),
            "dx": old.where(is_old, old.map(EQUIVALENT_CODES)),
            "old": np.where(is_old, np.array(["3995", "9904", "", "", "", ""])[procedure], ""),
            "new": np.where(is_old, "", np.array(["5A1D70Z", "30233N1", "", "", "", ""])[procedure]),
        }
    )


@pytest.fixture(scope="module")
def results(claims, tmp_path_factory):
    return run_on_rows(tmp_path_factory.mktemp("both"), claims, source=SOURCE, embedding={"patient_vectors": True})


def test_equivalent_codes_share_vector_and_cluster(results, claims):
    rows = results.table("embeddings").to_pandas().set_index("code")
    clusters = results.table("clusters").to_pandas().set_index("code").cluster
    for old, new in EQUIVALENT_CODES.items():
        assert pd.isna(rows.same_as[old])
        assert rows.same_as[new] == f"icd9cm:{old}"
        assert rows.vector[old].tolist() == rows.vector[new].tolist()
        assert clusters[old] == clusters[new]
    patients = claims.groupby("dx").id.nunique()
    assert rows.patients[patients.index].tolist() == patients.tolist()
    assert rows.description["I10"] == "Essential (primary) hypertension"
    assert results.table("cluster_summaries")["size"].to_numpy().sum() == len(EQUIVALENT_CODES) + 4


def test_neighbors_use_icd_version_of_query(results):
    embeddings = results.embeddings()
    assert set(embeddings.neighbors("E11.9", 3).code) == {"I10", "E78.5", "M10.9"}
    assert set(embeddings.neighbors("250.00", 3).code) == {"401.9", "272.4", "274.9"}
    assert len(embeddings.neighbors("E11.9", 100)) == len(EQUIVALENT_CODES) + 4 - 1


def test_report_lists_equivalent_codes(results):
    codes = parse_report(results).one(id="codes").json
    equivalents = codes["equivalents"][str(codes["label"].index("250.00"))]
    assert [code["label"] for code in equivalents] == ["E11.9"]


def test_comorbidities_merge_equivalent_codes(results, claims):
    pairs = results.table("comorbidities").to_pandas()
    assert not {"icd10cm"} & {*pairs.system_a, *pairs.system_b}
    assert {"icd9proc", "icd10pcs"} not in map(set, zip(pairs.system_a, pairs.system_b, strict=True))
    with_diabetes = claims.id[claims.dx.isin(["25000", "E119"])].nunique()
    assert {*pairs.patients_a[pairs.code_a == "25000"], *pairs.patients_b[pairs.code_b == "25000"]} == {with_diabetes}
    significant = pairs[pairs.q_value < 0.05]
    assert len(significant) == 4 * 6
    assert all(any({row.code_a, row.code_b} <= set(family) for family in FAMILIES) for row in significant.itertuples())


def test_icd_version_alone_does_not_make_codes_similar(tmp_path):
    """Each of ten families has diagnoses that map across the transition, and procedures that have no equivalent."""
    rng, patients, families = np.random.default_rng(0), 6000, 10
    patient = np.repeat(np.arange(patients), 6)
    family = np.where(rng.random(len(patient)) < 0.6, patient % families, rng.integers(families, size=len(patient)))
    day = rng.integers(-300, 700, patients)[patient] + rng.integers(0, 365, len(patient))
    is_old = day < TRANSITION_DAY
    old = pd.Series(np.array(list(EQUIVALENT_CODES))[family])
    variant = rng.integers(3, size=len(patient))
    rows = pd.DataFrame({"id": patient, "day": day, "icd": np.where(is_old, 9, 10)}).assign(
        dx=old.where(is_old, old.map(EQUIVALENT_CODES)),
        old=np.where(is_old, [f"8{f}1{k + 1}" for f, k in zip(family, variant, strict=True)], ""),
        new=np.where(is_old, "", [f"0DB{f}{k}ZZ" for f, k in zip(family, variant, strict=True)]),
    )
    embeddings = run_on_rows(tmp_path, rows, "embed", source=SOURCE).embeddings()
    new = np.array([embeddings.vector(f"icd10pcs:0DB{family}0ZZ") for family in range(families)])
    diagnoses = np.array([embeddings.vector(code) for code in list(EQUIVALENT_CODES)[:families]])
    of_other_families = ~np.eye(families, dtype=bool)
    assert (new @ new.T)[of_other_families].mean() < (diagnoses @ diagnoses.T)[of_other_families].mean() + 0.2


def test_no_pair_spans_icd_versions_without_tie_revisions(tmp_path, claims):
    results = run_on_rows(tmp_path, claims, "comorbidity", source=SOURCE, cooccurrence={"tie_revisions": False})
    assert results.table("embeddings")["same_as"].null_count == 2 * len(EQUIVALENT_CODES) + 4
    pairs = results.table("comorbidities").to_pandas()
    assert (pairs.system_a.str[:4] == pairs.system_b.str[:4]).all()
    assert {"icd9cm", "icd10cm"} <= set(pairs.system_a)


def test_code_is_not_paired_with_its_other_version_counterpart():
    codes = [("icd9cm", "25000"), ("icd9cm", "4019"), ("icd10cm", "E139"), ("icd9cm", "486")]
    equivalent_codes = {("icd10cm", "E119"): codes[0], ("icd10cm", "I10"): codes[1]}
    rule = IcdTransitionFilter.from_vocabulary(Vocabulary.from_codes(codes, equivalent_codes))
    assert rule.is_testable(np.array([0, 1, 2, 0]), np.array([2, 2, 3, 3])).tolist() == [False, True, False, True]


def test_equivalent_codes_on_same_day_count_once(tmp_path):
    visit = [(0, 9, "25000"), (0, 9, "4019"), (3, 9, "486"), (5, 10, "E119"), (5, 10, "E139")]
    rows = pd.DataFrame([(n, *claim) for n in range(6) for claim in visit], columns=["id", "day", "icd", "dx"])
    source = {"system": "auto", "version": "icd"}
    results = run_on_rows(tmp_path, rows, "cooccurrence", source=source, cooccurrence={"window": "days"})
    events = {
        (row["patient_id"], row["date"], "25000" if row["code"][0] == "E" else row["code"])
        for row in results.table("events").to_pylist()
    }
    expected, _ = count_pairs_naively(sorted(events), CooccurrenceWindow("days", 30))
    counted = {(row["code_a"], row["code_b"]): row["weight"] for row in results.table("cooccurrences").to_pylist()}
    assert counted | {(b, a): weight for (a, b), weight in counted.items()} == expected
