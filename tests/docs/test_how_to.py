"""Each page of docs/how-to/ works as written, in a directory that has only the repository's `conf/`."""

import contextlib
import re
import shlex
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from claims_spark import Results
from tests.helpers.support import ROOT, run_cli

pytestmark = pytest.mark.slow

HOW_TO_DIRECTORY = ROOT / "docs/how-to"


@dataclass(frozen=True)
class PageRun:
    """The working `directory` of a page, and the standard output of the last use of each command."""

    directory: Path
    stdout_by_command: dict[str, str]

    def read_csv(self, name):
        return pd.read_csv(self.directory / name)


def run_command_line(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "claims-spark"
    # A reader's shell has no Spark session, whereas this process may have the one that other tests share.
    engine = ["--set", "engine=embedded"] if "-c" in arguments else []
    outcome = run_cli(*arguments, *engine)
    assert outcome.code == 0, (line, outcome.err)
    return outcome.out


def run_page(page, directory):
    """Save the page's YAML block as study.yaml, and run its shell blocks in order."""
    shutil.copytree(ROOT / "conf", directory / "conf")
    stdout_by_command = {}
    with contextlib.chdir(directory):
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
            if language == "yaml":
                Path("study.yaml").write_text(block)
            else:
                stdout_by_command |= {line.split()[1]: run_command_line(line) for line in block.splitlines()}
    return PageRun(directory, stdout_by_command)


@pytest.fixture(scope="module")
def get_page_run(tmp_path_factory):
    """A function that runs the named page once, and returns its `PageRun`."""
    return cache(lambda name: run_page(HOW_TO_DIRECTORY / f"{name}.md", tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize("name", sorted(page.stem for page in HOW_TO_DIRECTORY.glob("*.md")))
def test_commands_succeed_and_export_rows(get_page_run, name):
    exports = re.findall(r"^claims-spark export .*--to (\S+)", (HOW_TO_DIRECTORY / f"{name}.md").read_text(), re.M)

    run = get_page_run(name)

    assert exports
    assert [file for file in exports if run.read_csv(file).empty] == []


def test_monthly_list_is_dated_by_new_file(get_page_run):
    run = get_page_run("monthly-list")

    assert set(run.read_csv("november.csv").as_of) == {"2025-11-30"}
    assert run.read_csv("december.csv").as_of.tolist() == ["2025-12-31"] * 100


def test_monthly_list_marks_changes_since_previous_list(get_page_run):
    run = get_page_run("monthly-list")
    november, december, dropped = (
        run.read_csv(f"{name}.csv").set_index("patient_id") for name in ("november", "december", "dropped")
    )

    assert len(dropped) > 0
    assert set(dropped.index) == set(november.index) - set(december.index)
    assert set(december.index[december.is_new]) == set(december.index) - set(november.index)
    assert pd.concat([december[~december.is_new], dropped]).previous_rank.to_dict() == november["rank"].to_dict()


def test_monthly_validation_finds_model_calibrated_and_above_baselines(get_page_run):
    run = get_page_run("monthly-list")
    rows = Results(run.directory / "out").table("validation").to_pandas()

    precision = rows[(rows.metric == "average_precision") & (rows.subgroup == "all")].set_index("model").value

    assert precision["logistic"] > max(precision["age_sex"], precision["prior_cost"])
    assert "The model is still calibrated" in run.stdout_by_command["validate"]


def test_monthly_recalibration_prints_model_that_matches_observed_cases(get_page_run, tmp_path):
    run = get_page_run("monthly-list")
    model_id = re.search(r"pass --model ([\w-]+)", run.stdout_by_command["recalibrate"])[1]
    shutil.copytree(run.directory, tmp_path, symlinks=True, dirs_exist_ok=True)

    with contextlib.chdir(tmp_path):
        run_command_line(f"claims-spark validate -c study.yaml --model {model_id}")

    rows = Results(tmp_path / "out").table("validation").to_pandas()
    rows = rows[(rows.model == "logistic") & (rows.metric == "observed_over_expected") & (rows.subgroup == "all")]
    assert len(rows) == 2
    assert rows.value[rows.model_id == model_id].item() == pytest.approx(1, abs=0.02)


def test_readmission_list_has_recent_discharges(get_page_run):
    run = get_page_run("readmissions")
    stays = run.read_csv("claims.csv").query("setting == 'inpatient' and discharge_date >= '2025-12-01'")
    discharges = run.read_csv("discharges.csv")

    assert set(zip(discharges.patient_id, discharges.index_date, strict=True)) <= set(
        zip(stays.patient_id, stays.discharge_date, strict=True)
    )


def test_budget_lines_of_business_add_up_to_total(get_page_run):
    totals = get_page_run("cost-budget").read_csv("budget.csv").groupby("dimension").expected_cost.sum()

    assert totals["line_of_business"] == pytest.approx(totals["all"], rel=0.02)


def test_suspected_heart_failure_is_not_on_record(get_page_run):
    run = get_page_run("suspected-conditions")
    claims = run.read_csv("claims.csv").melt("patient_id", ["dx1", "dx2", "dx3", "dx4"]).dropna()
    diagnosed = set(claims.patient_id[claims.value.str.startswith("I50")])

    assert diagnosed
    assert diagnosed.isdisjoint(run.read_csv("heart-failure.csv").patient_id)


def test_neighbors_of_metformin_include_diabetes(get_page_run):
    assert "Type 2 diabetes" in get_page_run("comorbidities").stdout_by_command["neighbors"]
