"""What drugs add on MEPS's fills: recognition, identification, next year's cost and neighbors."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Bench
from claims_spark import Results, Study
from claims_spark.terminology.drugs.directory import BUILT_IN_DIRECTORY

CONDITIONS = ("G40", "F31", "M10", "H40", "N40")
DISEASE_BY_DRUG = {"metformin": "E11", "levothyroxine": "E03", "albuterol": "J45"}
#: The `other_codes` of the fills, by the form in which they give the drug.
FILL_CODES = {"ndc": {"ndc": "ndc"}, "names": {"survey": "drug"}}
_NEIGHBOR_COUNT = 5


def build_config(data: Path, output: Path, fills: str | None, **sections: Any) -> dict[str, Any]:
    """Return the config of meps_drugs with the fills in the form `fills`, a key of FILL_CODES, or without them."""
    columns = {"patient": "member", "date": "date"}
    claims = {"name": "claims", "path": str(data / "meps_drugs/claims.csv.gz"), "diagnoses": "dx", "system": "icd10cm"}
    sources = [claims | columns | {"claim": "claim", "setting": "setting", "amount": "paid"}]
    if fills:
        source = {"name": "fills", "path": str(data / "meps_drugs/fills.csv.gz"), "other_codes": FILL_CODES[fills]}
        sources.append(source | columns | {"days_supply": "days_supply"})
    patients = {"path": str(data / "meps_drugs/members.csv.gz"), "patient": "member", "sex": "sex", "age": "age"}
    patients |= {"coverage_start": "start", "coverage_end": "end"}
    config = {"source": sources, "shared_patient_ids": True, "patients": patients, "engine": "embedded"}
    return config | {"output": {"path": str(output)}} | sections


def run_study(config: dict[str, Any], stage: str) -> Results:
    Study(None, config).run(stage)
    return Results(config["output"]["path"])


def read_metric(results: Results, metric: str, model: str) -> float:
    """Return the mean of `metric` over the targets, for all test patients."""
    rows = results.table("metrics").to_pandas()
    return float(rows[(rows.metric == metric) & (rows.model == model) & (rows.subgroup == "all")].value.mean())


def measure_recognition(data: Path) -> tuple[float, float]:
    """Return the fraction of fills with an NDC that get an ingredient, and of those that the survey names alike."""
    fills = pd.read_csv(data / "meps_drugs/fills.csv.gz", dtype=str).dropna(subset="ndc").fillna("")
    products = fills.groupby(["ndc", "drug"]).size().rename("fills").reset_index()
    products["ingredients"] = products.ndc.map(BUILT_IN_DIRECTORY.get_ingredients)
    recognized = products[products.ingredients.map(bool)]
    named = recognized[recognized.drug != ""]
    pairs = zip(named.ingredients, named.drug.str.lower(), strict=True)
    agrees = [any(ingredient.split()[0] in drug for ingredient in ingredients) for ingredients, drug in pairs]
    return recognized.fills.sum() / products.fills.sum(), float(np.average(agrees, weights=named.fills))


def measure_identification(data: Path, directory: Path, fills: str, model: str) -> float:
    prediction = {"targets": CONDITIONS, "models": [model]}
    config = build_config(data, directory / f"drugs-{fills}", fills, prediction=prediction)
    return read_metric(run_study(config, "evaluate"), "average_precision", model)


def measure_cost_r2(data: Path, directory: Path, fills: str | None, model: str) -> float:
    """Return the R² of next year's cost, which is on record up to 2020, without prior cost as an input.

    Every member is tested, by cross-validation, because the R² of one tenth of them has an error of about 0.06.
    """
    prediction: dict[str, Any] = {"targets": [{"name": "cost", "cost": "total", "cap": 250_000}], "models": [model]}
    prediction |= {"prior_cost": False, "cross_validate": True}
    prediction["forecast"] = {"index_date": ["2018-12-31", "2019-12-31"]}
    config = build_config(data, directory / f"drugs-{fills}", fills, prediction=prediction)
    return read_metric(run_study(config, "evaluate"), "r2", model)


def find_nearest_diagnoses(data: Path, directory: Path) -> dict[str, list[str]]:
    embeddings = run_study(build_config(data, directory / "drugs-ndc", "ndc"), "embed").embeddings()
    neighbors = {drug: embeddings.neighbors(drug, len(embeddings.codes)) for drug in DISEASE_BY_DRUG}
    return {drug: list(rows.code[rows.system == "icd10cm"][:_NEIGHBOR_COUNT]) for drug, rows in neighbors.items()}


def run_drugs(bench: Bench) -> None:
    assert bench.data, "this suite needs --data"
    recognized, agreeing = measure_recognition(bench.data)
    bench.print_row("fills with an ingredient", f"{recognized:.1%}", f"{agreeing:.1%} agree with the survey's name")
    for drug, diagnoses in find_nearest_diagnoses(bench.data, bench.directory).items():
        bench.print_row(f"diagnoses nearest to {drug}", ", ".join(diagnoses), f"expected {DISEASE_BY_DRUG[drug]}")


def run_drug_identification(bench: Bench) -> None:
    assert bench.data, "this suite needs --data"
    ndc, names = (measure_identification(bench.data, bench.directory, fills, "blend") for fills in FILL_CODES)
    bench.print_row("mean average precision", f"NDCs {ndc:.3f}", f"survey's names {names:.3f}", f"{ndc / names:.2f}")


def run_drug_costs(bench: Bench) -> None:
    assert bench.data, "this suite needs --data"
    drugs, baseline = (measure_cost_r2(bench.data, bench.directory, fills, "blend") for fills in ("ndc", None))
    bench.print_row("cost R²", f"with drugs {drugs:.3f}", f"without {baseline:.3f}", f"{drugs / baseline:.2f}")
