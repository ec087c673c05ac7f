"""The list of unplanned admissions on MEPS: who is at its top, and its lead over the baselines."""

import pandas as pd

from benchmarks import meps, studies
from benchmarks.harness import Bench

_TOP_COUNT = 100
#: The ICD-9-CM categories of pregnancy, childbirth and the puerperium.
_MATERNITY_PATTERN = r"6[3-7]\d|V2[23478]"


def _find_pregnant_members(claims: pd.DataFrame) -> set[str]:
    diagnoses = claims.filter(like="dx").fillna("")
    return set(claims.member[diagnoses.apply(lambda codes: codes.str.fullmatch(_MATERNITY_PATTERN)).any(axis=1)])


def run_unplanned(bench: Bench) -> None:
    """Evaluate the default settings, training on panels 12, 15 and 16 and testing on panel 17."""
    target = {"name": "admission", "setting": "inpatient", "unplanned": True}
    results = studies.run_study(studies.write_meps_config(bench, "unplanned", targets=[target]))
    assert bench.data
    # A member counts as pregnant with a maternity code in either year, the look-back or the horizon.
    pregnant = _find_pregnant_members(meps.read_claims(bench.data, [17]))
    predictions = results.table("predictions").to_pandas()
    metrics = results.table("metrics").to_pandas().pivot(index="model", columns="metric", values="value")
    bench.print_row("Model", "ROC-AUC", "Average precision", "Ratio to prior_cost", f"Pregnant of top {_TOP_COUNT}")
    for model, row in metrics.iterrows():
        top = predictions[predictions.model == model].nlargest(_TOP_COUNT, "probability")
        ratio = row.average_precision / metrics.average_precision["prior_cost"]
        bench.print_row(model, row.roc_auc, row.average_precision, ratio, int(top.patient_id.isin(pregnant).sum()))
    for row in results.table("admission_types").to_pylist():
        bench.print_row(row["admission_type"], f"{row['patients']:,} patients", f"{row['share']:.1%}")
