"""A small study for the report's browser tests. It spans the ICD change, and has fills, procedures and enrollment."""

import numpy as np
import pandas as pd

from claims_spark.terminology.systems.registry import get_code_system
from tests.helpers.report_studies import XSS_PAYLOAD
from tests.helpers.support import build_input_config, write_input_file

PATIENT_COUNT = 3000
FIRST_DAY = np.datetime64("2014-01-01")
DAY_COUNT = 1095
#: Categories that are recorded in ICD-10 after the change.
ICD10_CATEGORIES = {"250": "E11", "428": "I50", "435": "G45", "530": "K21", "401": "I10", "272": "E78"}
#: These follow diabetes by a year. It is rarer than 401 and 272, which precede it.
COMPLICATIONS = ("428", "357", "362", "707", "443", "571", "274", "593", "681", "366")
#: The mean amount of a claim for each category that has 11 to 24 patients.
COSTLY_CATEGORIES = {"155": 90_000, "205": 30_000}
METFORMIN_NDC = "00093104801"
UNLISTED_NDC = "53885024510"
DIALYSIS_HCPCS = "90935"
# The full-length codes of each topic co-occur, and several have confusable labels or titles.
_TOPICS = (("585", "582", "584"), ("434", "438", "V125"), ("458", "346"), ("410",), ("80", "81"))
_MAX_TOPIC_CODES = 40


def _generate_onsets(rng):
    """Return each diagnosis's patients, as a mask, and the day on which every patient would first have it."""

    def sample(probability):
        return rng.random(PATIENT_COUNT) < probability

    masks = {}
    full_length_codes = [code for code in get_code_system("icd9cm").descriptions if len(code) > 3]
    for prefixes in _TOPICS:
        in_topic = sample(0.2)
        for code in [code for code in full_length_codes if code.startswith(prefixes)][:_MAX_TOPIC_CODES]:
            masks[code] = in_topic & sample(0.15)
    masks["4349"] = masks["43491"] & sample(0.4)
    days = {code: rng.integers(600, size=PATIENT_COUNT) for code in masks}

    has_diabetes, diabetes_day = sample(0.2), rng.integers(50, 720, PATIENT_COUNT)
    masks["250"], days["250"] = has_diabetes, diabetes_day
    for code in COMPLICATIONS:
        masks[code], days[code] = sample(np.where(has_diabetes, 0.3, 0.02)), diabetes_day + 365
    for code in ("401", "272"):
        masks[code], days[code] = sample(np.where(has_diabetes, 0.8, 0.15)), diabetes_day - 40
    # 436 is the most frequent code, so it names its cluster.
    has_stroke = sample(0.35)
    for code, probability in {"436": has_stroke, "435": 0.3 * has_stroke, "530": 0.1, "786": 0.1}.items():
        masks[code], days[code] = sample(probability), diabetes_day + 200
    for index, code in enumerate(COSTLY_CATEGORIES):
        masks[code], days[code] = np.arange(PATIENT_COUNT) // 15 == index, diabetes_day
    return masks, days


def _generate_claims(rng):
    masks, days = _generate_onsets(rng)
    claims = pd.concat(
        pd.DataFrame({"id": np.flatnonzero(mask), "dx": code, "day": days[code][mask]}) for code, mask in masks.items()
    )
    # A second visit lets a patient have both the ICD-9 and the ICD-10 code of a condition.
    claims = pd.concat([claims, claims[claims.dx == "435"].eval("day = day + 100")], ignore_index=True)
    claims["date"] = FIRST_DAY + claims.pop("day").to_numpy()
    claims["paid"] = (claims.dx.map(COSTLY_CATEGORIES).fillna(claims.dx.str[-2:].astype(int) * 9 + 50)).astype(int)
    claims["ndc"] = np.select(
        [(claims.dx == "250") & (rng.random(len(claims)) < 0.6), claims.dx == "357"], [METFORMIN_NDC, UNLISTED_NDC], ""
    )
    claims["hcpcs"] = np.where(claims.dx.isin(["5856", "5855"]), DIALYSIS_HCPCS, "")
    is_icd10 = (claims.date >= "2015-10-01") & claims.dx.isin(list(ICD10_CATEGORIES))
    claims["dx"] = claims.dx.mask(is_icd10, claims.dx.map(ICD10_CATEGORIES))
    return claims.assign(icd=np.where(is_icd10, 10, 9), claim=np.arange(len(claims)))


def make_clinic_config(directory):
    """Write `claims.csv` and `members.csv` to `directory`/in, and return their config. A fifth leave after 2014."""
    write_input_file(directory, "claims.csv", _generate_claims(np.random.default_rng(0)).to_csv(index=False))
    ids = np.arange(PATIENT_COUNT)
    members = pd.DataFrame({"id": ids, "start": "2014-01-01", "end": np.where(ids % 5, "2016-12-31", "2014-12-31")})
    write_input_file(directory, "members.csv", members.to_csv(index=False))
    (directory / "titles.csv").write_text(f'code,title\n585.3,"{XSS_PAYLOAD}"\n')
    source = {"path": str(directory / "in/claims.csv"), "date": "date", "claim": "claim", "amount": "paid"}
    source |= {"version": "icd", "other_codes": {"ndc": "ndc", "hcpcs": "hcpcs"}}
    patients = {"path": str(directory / "in/members.csv"), "patient": "id"}
    return build_input_config(
        directory,
        source,
        patients=patients | {"coverage_start": "start", "coverage_end": "end"},
        titles={"path": str(directory / "titles.csv"), "system": "icd9cm"},
        clustering={"k": 14},
        report={"title": XSS_PAYLOAD},
    )


def read_clinic_claims(results):
    return pd.read_csv(str(results.root.parent / "in/claims.csv"), dtype={"dx": str, "ndc": str, "hcpcs": str})
