"""The documentation agrees with the code, and its examples run."""

import csv
import importlib
import re
import shlex
import sys
import tomllib
import types
from collections import defaultdict

import pytest
import yaml

from claims_spark.config.loader import load_config
from claims_spark.config.sources import load_layouts
from claims_spark.outputs.schemas import TABLES_BY_WRITER
from claims_spark.prediction.models.registry import ESTIMATORS
from claims_spark.prediction.models.schema import StoredMetadata
from claims_spark.stages import registry
from claims_spark.terminology.systems.registry import SYSTEMS
from tests.helpers.support import (
    ROOT,
    build_study_config,
    read_event_tuples,
    run_cli,
    run_ingest_stage,
    run_pipeline,
    run_with_config,
    write_input_file,
)

CONTRIBUTING = ROOT / "CONTRIBUTING.md"
ROOT_PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "SECURITY.md", CONTRIBUTING]
# The examples of these pages run in this order, in one directory. A how-to page has a directory of its own.
PAGES = [*ROOT_PAGES, *sorted((ROOT / "docs").glob("*.md"))]
ALL_PAGES = [*ROOT_PAGES, *sorted((ROOT / "docs").rglob("*.md"))]
# Its commands need other input files, so tests/docs/test_walkthrough.py runs them.
WALKTHROUGH = ROOT / "docs/walkthrough.md"
ARCHITECTURE = ROOT / "docs/architecture.md"


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def read_section(page_name, heading):
    return (ROOT / "docs" / page_name).read_text().partition(f"## {heading}")[2].partition("\n## ")[0]


def test_every_estimator_is_documented():
    first_column = re.findall(r"^\| (`.*?) \|", read_section("models.md", "Estimators"), re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(first_column))) == set(ESTIMATORS)


def test_every_code_system_is_documented():
    assert set(SYSTEMS) <= set(re.findall(r"`(\w+)`", read_section("input.md", "Codes")))


def test_every_layout_is_documented():
    documented = re.findall(r"^\| `(\w+)` \|", read_section("input.md", "Layouts"), re.M)
    assert documented == ["layout", *load_layouts("claims")]


def test_architecture_lists_layers_in_contract_order():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    first_column = re.findall(r"^\| (`.*?) \|", read_section("architecture.md", "Layers"), re.M)
    assert re.findall(r"`(\w+)`", " ".join(first_column)) == re.findall(r"\w+", " ".join(contracts[0]["layers"]))


@pytest.mark.parametrize("page", [ARCHITECTURE, CONTRIBUTING, ROOT / "docs/terminology.md"], ids=lambda page: page.name)
def test_source_paths_exist(page):
    paths = re.findall(r"`((?:[a-z_]+/)+(?:\w+\.py)?)`", page.read_text())
    assert paths
    assert [path for path in paths if not ((ROOT / "claims_spark" / path).exists() or (ROOT / path).exists())] == []


def test_documented_make_targets_exist():
    documented = set(re.findall(r"`make ([\w-]+)`", CONTRIBUTING.read_text()))
    assert documented
    assert documented <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_pages_named_in_package_exist():
    sources = "\n".join(file.read_text() for file in (ROOT / "claims_spark").rglob("*.py"))
    paths = set(re.findall(r"docs/[\w/-]+\.md", sources))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_example_configs_load(page):
    for block in read_code_blocks(page, "yaml"):
        load_config({"source": {"layout": "desynpuf"}} | yaml.safe_load(block))


@pytest.mark.deployment
def test_python_examples_run(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"spark": spark}
    for block in (block for page in PAGES if page != CONTRIBUTING for block in read_code_blocks(page, "python")):
        exec(block, namespace)
    assert (tmp_path / "clusters.csv").exists()
    assert len(namespace["results"].table("scores")) == 4000


@pytest.mark.slow
def test_shell_commands_succeed(tmp_path, monkeypatch):
    """The commands run in page order on one small file. MODEL is a placeholder for a trained model's directory."""
    monkeypatch.chdir(tmp_path)
    assert run_cli("synth", "--patients", 3000, "--codes", 100, "--to", "claims.csv").code == 0
    lines = [
        line
        for page in PAGES
        if page != WALKTHROUGH
        for block in read_code_blocks(page, "sh")
        for line in block.splitlines()
    ]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("claims-spark ")]
    assert len(commands) > 10
    for arguments in commands:
        stdout_file = arguments.pop() if ">" in arguments else None
        models = {"out/models/MODEL": next(tmp_path.glob("out/models/*eesae*"), None)}
        # A reader's shell has no Spark session, whereas this process may have the one that other tests share.
        engine = ["--set", "engine=embedded"] if "-c" in arguments else []
        outcome = run_cli(*(models.get(argument, argument) for argument in arguments if argument != ">"), *engine)
        assert outcome.code == 0, (arguments, outcome.err)
        if stdout_file:
            (tmp_path / stdout_file).write_text(outcome.out)


def load_recipe(module_name, monkeypatch):
    """Run CONTRIBUTING.md's code for `claims_spark.<module_name>`, and return that module.

    If the module exists, the code's definitions are added to it until the test ends.
    """
    path = f"claims_spark/{module_name.replace('.', '/')}.py"
    (code,) = [block for block in read_code_blocks(CONTRIBUTING, "python") if block.startswith(f"# {path}\n")]
    qualified_name = f"claims_spark.{module_name}"
    if not (ROOT / path).exists():
        monkeypatch.setitem(sys.modules, qualified_name, types.ModuleType(qualified_name))
    module = importlib.import_module(qualified_name)
    namespace = dict(vars(module))
    exec(code, namespace)
    for name in namespace.keys() - vars(module).keys():
        monkeypatch.setattr(module, name, namespace[name], raising=False)
    return module


def test_stage_recipe_counts_visit_days(tmp_path, monkeypatch):
    load_recipe("outputs.schemas", monkeypatch)
    stage = load_recipe("stages.visits", monkeypatch).VISITS
    monkeypatch.setattr(registry, "STAGES", [*registry.STAGES, stage])
    monkeypatch.setitem(TABLES_BY_WRITER, stage.name, stage.tables)
    claims = tmp_path / "claims.csv"
    assert run_cli("synth", "--patients", 200, "--codes", 50, "--to", claims).code == 0
    dates_by_patient = defaultdict(set)
    for row in csv.DictReader(claims.read_text().splitlines()):
        dates_by_patient[row["patient_id"]].add(row["date"])

    counts = run_pipeline(build_study_config(claims, tmp_path / "out"), "visits").table("visit_counts").to_pylist()

    expected = {patient: len(dates) for patient, dates in dates_by_patient.items()}
    assert {row["patient_id"]: row["days"] for row in counts} == expected


def test_model_recipe_trains_and_scores(claims_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "svm", load_recipe("prediction.models.svm", monkeypatch).LinearSvmEstimator())
    config = build_study_config(claims_folder, tmp_path / "out")
    config["prediction"]["models"] = ["svm", "logistic"]

    metrics = run_pipeline(config, "evaluate").table("metrics").to_pylist()

    roc_auc = {row["model"]: row["value"] for row in metrics if (row["metric"], row["subgroup"]) == ("roc_auc", "all")}
    assert roc_auc["svm"] > 0.6
    assert roc_auc["svm"] == pytest.approx(roc_auc["logistic"], abs=0.05)
    assert run_with_config("score", config, "--model", next(tmp_path.glob("out/models/*-svm-*"))).code == 0


def test_code_system_recipe_parses_atc_codes(tmp_path, monkeypatch):
    system = load_recipe("terminology.systems.atc", monkeypatch).Atc()
    monkeypatch.setitem(SYSTEMS, "atc", system)
    write_input_file(tmp_path, "claims.csv", "id,dx1,drug\np1,E11.9,a10ba02\np2,I10,aspirin\n")

    results = run_ingest_stage(tmp_path, {"other_codes": {"atc": ["drug"]}, "max_rejected": 1})

    assert [event for event in read_event_tuples(results) if event[2] == "atc"] == [("p1", "", "atc", "A10BA02")]
    assert results.table("rejected")["value"].to_pylist() == ["aspirin"]
    assert system.get_category("A10BA02") == "A10B"


def test_migration_recipe_renames_stored_key(monkeypatch):
    migrate = load_recipe("storage.migrations", monkeypatch).rename_training_end_key
    stored = {key: f"value of {key}" for key in StoredMetadata.model_fields}

    migrated = migrate(stored)

    assert migrated.pop("trained_until") == stored.pop("learnt_until")
    assert migrated == stored
