"""A study with horizons, a population, a subgroup and monthly batches, whose report has every forecast section."""

import numpy as np
import pandas as pd

from claims_spark import Results
from tests.helpers.report_studies import XSS_PAYLOAD, make_plan_config
from tests.helpers.support import run_pipeline, run_with_config

SCORE_DATES = ("2014-01-31", "2014-02-28")
HORIZON_DAYS = (90, 365)


def run_monitored_study(plan_directory, directory):
    """Train on the plan in `plan_directory`, and score `cost` on each of SCORE_DATES. Return the config and results."""
    members = pd.read_parquet(plan_directory / "members")
    members["region"] = np.where(members.patient_id.factorize()[0] % 3, "north", XSS_PAYLOAD)
    members.to_parquet(directory / "members.parquet")
    config = make_plan_config(plan_directory, directory / "out")
    config["patients"] |= {"path": str(directory / "members.parquet"), "attributes": ["region"]}
    config["prediction"] |= {
        "forecast": {"index_date": ["2011-12-31", "2012-12-31"], "horizon_days": list(HORIZON_DAYS)},
        "targets": [{"name": "admission", "setting": "inpatient"}, {"name": "cost", "cost": "total", "trend": 0.07}],
        "population": {"min_age": 18},
        "subgroups": ["region"],
    }
    config |= {section: {"enabled": False} for section in ("embedding", "comorbidity", "episodes")}
    run_pipeline(config)
    for as_of in SCORE_DATES:
        outcome = run_with_config("score", config, "--model", "cost", "--as-of", as_of)
        assert outcome.code == 0, outcome.err
    return config, Results(directory / "out")
