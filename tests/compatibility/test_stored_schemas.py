"""The keys of manifests and summaries are stored and public. To change one, add a migration and edit this file."""

import json
import re
import shutil
from dataclasses import fields, is_dataclass
from typing import get_args, get_type_hints

import pytest

from claims_spark import Results
from claims_spark.errors import DataError
from claims_spark.outputs.schemas import BATCH_TABLES, TABLES_BY_WRITER
from claims_spark.pipeline.context import parse_summary
from claims_spark.prediction.evaluation.exclusions import PatientCounts
from claims_spark.stages.inference.base import BatchSummary
from claims_spark.stages.inference.recalibrate import RecalibrationSummary
from claims_spark.stages.inference.validate import ValidationSummary
from claims_spark.stages.ingest import INGEST
from claims_spark.stages.registry import STAGES
from claims_spark.stages.train import TRAIN
from tests.helpers.support import ROOT, build_input_config, run_cli, run_pipeline, run_with_config, write_input_file

SUMMARY_TYPES = {stage.name: stage.summary for stage in STAGES}
SUMMARY_TYPES |= {"batch": BatchSummary, "validate": ValidationSummary, "validate.patient_counts": PatientCounts}
SUMMARY_TYPES |= {"recalibrate": RecalibrationSummary}
#: The keys of each summary, and of each object nested in one, by dotted path.
EXPECTED_KEYS = {
    "ingest": (
        "patients events paid first_date last_date data_end sources money values systems diagnosis_systems "
        "patient_match rejects settings lab_tests"
    ),
    "ingest.sources": (
        "files rows filtered_rows unusable_rows rows_of_totals reversed_rows unmatched_reversals values empty "
        "filtered kept rejected rejected_share period money columns columns_left_out lab_results"
    ),
    "ingest.sources.files": "found read skipped",
    "ingest.sources.files.skipped": "name reason",
    "ingest.sources.period": (
        "source first last earliest latest rows_before rows_after rows_per_day is_shifted completeness"
    ),
    "ingest.sources.period.completeness": (
        "first last complete_until inputs_complete_until gaps incomplete_months has_earlier_patients"
    ),
    "ingest.sources.period.completeness.gaps": "first last",
    "ingest.sources.period.completeness.incomplete_months": "month completeness",
    "ingest.sources.money": "read merged reversed rejected filtered kept",
    "ingest.sources.columns": "name systems values listed_share",
    "ingest.sources.lab_results": "readable empty unreadable",
    "ingest.lab_tests": "system code results units",
    "ingest.lab_tests.units": "unit results",
    "ingest.money": "read merged reversed rejected filtered kept",
    "ingest.values": "values used repeated empty filtered rejected",
    "ingest.systems": "codes events described shortened",
    "ingest.patient_match": "in_claims in_table both nearly share_of_claims share_of_table",
    "ingest.rejects": "source reason column count codes_lost first counts",
    "ingest.settings": "name claims paid",
    "cohort": "kind eligibility as_of targets skipped folds unused_dates unused_inputs",
    "cohort.targets": "name categories features",
    "cooccurrence": "window reach codes pairs",
    "embed": (
        "codes conditions objective dimensions prior ridge loss sweeps change engine aligned relatedness "
        "relatedness_is_circular masked_recall known_pairs"
    ),
    "embed.known_pairs": "auc pairs listed",
    "cluster": "init engine k inertia stability",
    "comorbidity": "adjusted adjusted_for min_patients tests",
    "episodes": "by gap_days member_months",
    "patient_vectors": "patients",
    "train": "targets",
    "train.targets": "models validation best best_baseline recommended objection",
    "train.targets.validation": "roc_auc average_precision r2 beats_chance",
    "evaluate": "test_patients",
    "recommend": "top recommender most_frequent",
    "report": "files",
    "batch": "batch replaces model_id as_of data note",
    "recalibrate": "model_id directory source_model_id as_of level_ratio",
    "validate": (
        "batch replaces model_id as_of data note patient_counts has_learners is_later_period is_calibrated "
        "beats_baselines conclusion"
    ),
    "validate.patient_counts": "evaluated not_eligible trained_model no_outcome held_out_by_fold id_collisions",
}


def collect_keys(annotation, path):
    """Return the field names of every dataclass in the type `annotation`, by dotted path."""
    keys, children = {}, [(argument, path) for argument in get_args(annotation)]
    if is_dataclass(annotation):
        keys[path] = " ".join(field.name for field in fields(annotation))
        children = [(hint, f"{path}.{name}") for name, hint in get_type_hints(annotation).items()]
    for child, child_path in children:
        keys |= collect_keys(child, child_path)
    return keys


@pytest.fixture
def config(tmp_path):
    write_input_file(tmp_path, "a.csv", "id,dx\na,486\na,4019\nb,486\n")
    config = build_input_config(tmp_path)
    run_pipeline(config, "ingest")
    return config


@pytest.fixture
def manifest_file(config, tmp_path):
    return tmp_path / "out/manifest.json"


def test_summary_keys_are_unchanged():
    keys = {}
    for name, summary_type in SUMMARY_TYPES.items():
        keys |= collect_keys(summary_type, name)
    assert keys == EXPECTED_KEYS


def test_manifest_keys_are_unchanged(manifest_file):
    manifest = json.loads(manifest_file.read_text())
    record = manifest["stages"]["ingest"]
    assert " ".join(manifest) == "claims_spark_format stages outdated batches copies superseded"
    assert " ".join(record) == "stage folder inputs rows digests facts requires seconds sequence release"
    assert " ".join(record["inputs"]) == "revision settings needs files"


def test_copy_records_survive_rerun(config, manifest_file):
    copies = {"main.claims.events": {"holds": "0123", "version": 7}}
    manifest_file.write_text(json.dumps(json.loads(manifest_file.read_text()) | {"copies": copies}))
    run_pipeline(config, "ingest", "--force")
    assert json.loads(manifest_file.read_text())["copies"] == copies


def test_json_output_keys_are_unchanged(config):
    output = json.loads(run_with_config("run", config, "ingest", "--json").out)
    assert " ".join(output) == "status output steps facts"
    assert " ".join(output["steps"][0]) == "stage action reason seconds rows"


@pytest.mark.parametrize("key", ["superseded", "digests", "needs"])
def test_manifest_with_renamed_key_is_rejected(manifest_file, key):
    manifest_file.write_text(manifest_file.read_text().replace(f'"{key}"', '"renamed"'))
    with pytest.raises(DataError, match=f"does not match format 4 .*{key}: field required.*renamed: extra"):
        Results(manifest_file.parent)


@pytest.mark.parametrize("key", ["diagnosis_systems", "unusable_rows"])
def test_summary_with_unknown_key_is_rejected(config, manifest_file, key):
    manifest_file.write_text(manifest_file.read_text().replace(f'"{key}"', f'"unknown": "secret", "{key}"'))
    outcome = run_with_config("run", config, "ingest")
    assert outcome.code == DataError.exit_code
    assert re.search("summary of ingest is invalid .*unknown", outcome.err)
    assert "secret" not in outcome.err
    assert run_with_config("run", config, "ingest", "--force").code == 0


def test_format_1_summaries_are_migrated(tmp_path):
    shutil.unpack_archive(ROOT / "tests/compatibility/released/0.1.0.tar.xz", tmp_path, filter="data")
    manifest = Results(tmp_path).manifest
    assert TRAIN.load_summary(manifest.stages).targets["585"].best == "xgboost"
    assert len(manifest.stages["train"].required_files) == 5
    assert {batch.summary["as_of"] for batch in manifest.batches.values()} == {"2014-12-31"}


def test_format_2_summaries_load(tmp_path):
    shutil.unpack_archive(ROOT / "tests/compatibility/released/0.2.0.tar.xz", tmp_path, filter="data")
    manifest = Results(tmp_path).manifest
    assert INGEST.load_summary(manifest.stages).patients > 0
    for record in manifest.records:
        parse_summary(SUMMARY_TYPES.get(record.stage, BatchSummary), record.stage, record.summary)


def test_every_public_table_is_declared_by_its_writer():
    declared = {stage.name: tuple(stage.tables) for stage in STAGES if stage.tables}
    assert declared == {name: tables for name, tables in TABLES_BY_WRITER.items() if name not in BATCH_TABLES}


def test_run_help_lists_every_stage():
    names = re.search(r"(ingest,.*?)\.", run_cli("run", "--help").out, re.S)[1]
    assert set(re.findall(r"\w+", names)) - {"or"} == {stage.name for stage in STAGES}
