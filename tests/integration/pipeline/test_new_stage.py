"""A stage is added in one file, as CONTRIBUTING.md describes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from claims_spark import Study
from claims_spark.ingest.output_tables import build_event_rows
from claims_spark.outputs.schemas import TABLES_BY_WRITER, Table
from claims_spark.pipeline.context import UndeclaredDependencyError
from claims_spark.pipeline.stage import Stage
from claims_spark.records.history import EventsOnly
from claims_spark.stages import registry
from claims_spark.storage.arrow_types import COUNT, STRING
from tests.helpers.support import build_input_config, run_cli, run_pipeline, run_with_config, write_input_file

BURDEN = Table("burden", {"patient_id": STRING, "events": COUNT})


@dataclass(frozen=True)
class BurdenSettings:
    seed: int


@dataclass(frozen=True)
class BurdenSummary:
    patients: int


def run_burden(context):
    # A local function is pickled by value for Spark's workers, so they need not import this file.
    def count_events(min_event_count, history):
        patients, events = np.unique(pa.concat_tables(build_event_rows(history))["patient_id"], return_counts=True)
        yield pa.table({"patient_id": patients, "events": events}).filter(events >= min_event_count)

    rows = context.read_blocks("histories", EventsOnly).map(partial(count_events, 1))
    return BurdenSummary(context.write_table(BURDEN, rows))


STAGE = Stage(
    name="burden",
    version=1,
    get_settings=lambda config: BurdenSettings(config.seed),
    run=run_burden,
    summary=BurdenSummary,
    tables=(BURDEN,),
    reads=("histories.events",),
)


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "STAGES", [*registry.STAGES, STAGE])
    monkeypatch.setitem(TABLES_BY_WRITER, STAGE.name, STAGE.tables)
    write_input_file(tmp_path, "a.csv", "id,dx\na,486\na,4019\nb,486\n")
    return build_input_config(tmp_path)


def test_new_stage_runs_exports_and_caches_until_config_changes(config, tmp_path):
    assert run_pipeline(config, "burden").facts("burden") == {"patients": 2}
    assert sorted(pd.read_parquet(tmp_path / "out/tables/burden").itertuples(index=False)) == [("a", 2), ("b", 1)]
    assert run_cli("export", "burden", "--output", tmp_path / "out", "--to", tmp_path / "b.csv").code == 0
    assert pd.read_csv(tmp_path / "b.csv").events.sum() == 3
    assert "Up to date: ingest, burden" in run_with_config("run", config, "burden").out
    assert "seed changed" in run_with_config("run", config | {"seed": 1}, "burden", "--dry-run").out


def test_new_stage_runs_on_spark(spark, config):
    assert sorted(map(tuple, Study(spark, config, quiet=True).table("burden").collect())) == [("a", 2), ("b", 1)]


@pytest.mark.parametrize("undeclared", [{"reads": ("histories.claims",)}, {"tables": ()}])
def test_stage_cannot_access_undeclared_tables(config, undeclared):
    registry.STAGES[-1] = replace(STAGE, **undeclared)
    with pytest.raises(UndeclaredDependencyError, match="does not list"):
        run_pipeline(config, "burden")
