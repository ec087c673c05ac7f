"""A plan in which drugs, procedures and a grouping carry planted risks of admission."""

from functools import cache

import numpy as np
import pandas as pd

from claims_spark.terminology.reference_data import read_bundled_table

BASE_RISK = 0.08
PLANTED_RISK = 0.55
#: The members' ids start with these names. The first five have PLANTED_RISK.
PLANTED_COHORTS = ("package", "ingredient", "lapsed", "procedure", "grouping")
COHORTS = (*PLANTED_COHORTS, "sibling", "active", "unlisted", "none", "none")
UNLISTED_NDC = "99990123401"
FRAILTY_CODES = [f"{letter}{number}" for letter in "LM" for number in range(10, 60)]
PRODUCT_HEADER = "PRODUCTID\tPRODUCTNDC\tPROPRIETARYNAME\tNONPROPRIETARYNAME\tSUBSTANCENAME\tPHARM_CLASSES\r\n"


@cache
def list_packages(ingredients):
    """Return one NDC of each product that has exactly `ingredients`."""
    return [f"{ndc}01" for ndc, names in read_bundled_table("ndc_ingredients.txt.gz").items() if names == ingredients]


def write_product_file(path, *products):
    """Write `products`, each an NDC, its substances and its classes, in the format of FDA's product.txt."""
    rows = (f'x\t{ndc}\t"Café 5\tname\t{substances}\t{classes}\r\n' for ndc, substances, classes in products)
    path.write_bytes((PRODUCT_HEADER + "".join(rows)).encode("cp1252"))
    return {"path": str(path)}


def generate_plan(member_count, seed=0):
    """Return the claims and the fills of 2020 and 2021."""
    rng = np.random.default_rng(seed)
    cohorts = np.resize(COHORTS, member_count)
    members = np.array([f"{cohort}-{index}" for index, cohort in enumerate(cohorts)])

    def build_rows(mask, first_day, last_day, **choices):
        count = mask.sum()
        days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(first_day, last_day + 1, count), "D")
        values = {name: rng.choice(options, count) for name, options in choices.items()}
        return pd.DataFrame({"id": members[mask], "day": days.date} | values)

    everyone = np.ones(member_count, bool)
    is_admitted = rng.random(member_count) < np.where(np.isin(cohorts, PLANTED_COHORTS), PLANTED_RISK, BASE_RISK)
    office = {"setting": ["office"], "dx": ["I10", "J06", "R51"], "cpt": ["99213"]}
    chemotherapy = [
        code for code, groups in read_bundled_table("rbcs_groups.txt.gz").items() if "Chemotherapeutic" in groups
    ]
    claims = [build_rows(everyone, 0, 730, **office) for _ in range(3)]
    claims += [
        build_rows(cohorts == "procedure", 0, 365, **office | {"cpt": chemotherapy}),
        build_rows(cohorts == "grouping", 0, 365, **office | {"dx": FRAILTY_CODES}),
        build_rows(~np.isin(cohorts, ("procedure", "grouping")), 0, 365, **office),
        build_rows(is_admitted, 366, 730, **office | {"setting": ["inpatient"]}),
    ]
    lisinopril, warfarin = list_packages("lisinopril"), list_packages("warfarin")
    fills = [build_rows(everyone, 0, 730, ndc=list_packages("omeprazole")[:3], days=[30]) for _ in range(3)]
    fills += [
        build_rows(cohorts == "package", 0, 365, ndc=lisinopril[:1], days=[30]),
        build_rows(cohorts == "sibling", 0, 365, ndc=lisinopril[1:40], days=[30]),
        build_rows(cohorts == "ingredient", 0, 365, ndc=list_packages("metformin")[:150], days=[30]),
        build_rows(cohorts == "lapsed", 280, 300, ndc=warfarin[:5], days=[30]),
        build_rows(cohorts == "active", 280, 300, ndc=warfarin[:5], days=[90]),
        build_rows(cohorts == "unlisted", 0, 365, ndc=[UNLISTED_NDC], days=[30]),
        build_rows(everyone, 366, 730, ndc=list_packages("omeprazole")[:3], days=[30]).iloc[: member_count * 6 // 10],
    ]
    return pd.concat(claims), pd.concat(fills)


def write_plan(directory, claims, fills, **prediction):
    """Write the plan under `directory`, and return the config of a forecast of admission."""
    directory.mkdir(exist_ok=True)
    claims.to_csv(directory / "claims.csv", index=False)
    fills.to_csv(directory / "fills.csv", index=False)
    pd.DataFrame({"code": FRAILTY_CODES, "group": "Frailty"}).to_csv(directory / "groups.csv", index=False)
    members = pd.DataFrame({"id": claims.id.unique(), "start": "2020-01-01", "end": "2021-12-31"})
    members.to_csv(directory / "members.csv", index=False)
    columns = {"patient": "id", "date": "day"}
    medical = {"diagnoses": "dx", "system": "icd10cm", "other_codes": {"hcpcs": "cpt"}, "setting": "setting"}
    pharmacy = {"other_codes": {"ndc": "ndc"}, "days_supply": "days"}
    return {
        "source": [
            {"name": "claims", "path": str(directory / "claims.csv")} | columns | medical,
            {"name": "fills", "path": str(directory / "fills.csv")} | columns | pharmacy,
        ],
        "shared_patient_ids": True,
        "patients": {"path": str(directory / "members.csv"), "patient": "id"}
        | {"coverage_start": "start", "coverage_end": "end"},
        "groupings": [{"path": str(directory / "groups.csv"), "system": "icd10cm"}],
        "output": {"path": str(directory / "out")},
        "prediction": {
            "targets": [{"name": "admission", "setting": "inpatient"}],
            "forecast": {"index_date": "2020-12-31"},
        }
        | prediction,
    }
