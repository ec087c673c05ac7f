"""A source with SQL is read again only if its rows could have changed."""

import json

import pytest

from claims_spark.engine.spark.query_determinism import reads_only_declared_tables
from tests.helpers.support import build_input_config, run_pipeline, run_with_config, write_input_file

CLAIMS = "id,dx\na,401.9\nb,250.00\n"


def get_ingest_action(config):
    result = run_with_config("run", config, "ingest", "--json", engine="spark")
    assert result.code == 0, result.err
    return json.loads(result.out)["steps"][0]["action"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT a, b FROM {source} s, {source} t WHERE f(a, b) GROUP BY a, b", True),
        ("SELECT 'from other', `from` FROM (SELECT a, b FROM {source}) -- it's not from other", True),
        ("SELECT * FROM {source} s LEFT JOIN {source} USING (a, b) LATERAL VIEW explode(c) AS d", True),
        ("SELECT * FROM {source} s, other", False),
        ("SELECT * FROM {source} s JOIN {source} t ON s.order = t.order, other", False),
        ("SELECT * FROM ({source} s, other)", False),
        ("SELECT * FROM {source} /* comment */ JOIN parquet.`/data`", False),
        ("SELECT * FROM {source} UNION ALL TABLE other", False),
        ("WITH kept AS (SELECT * FROM {source}) SELECT * FROM kept.other", False),
        ("SELECT * FROM {source}, read_files('/data')", False),
    ],
)
def test_undeclared_tables_are_detected(query, expected):
    assert reads_only_declared_tables(query, ["source"], lambda name: False) == expected


def test_query_over_unchanged_files_is_skipped(spark, tmp_path):
    write_input_file(tmp_path, "claims.csv", CLAIMS)
    query = "WITH kept AS (SELECT * FROM {source}) SELECT * FROM kept WHERE id IN (SELECT id FROM {source})"
    config = build_input_config(tmp_path, {"query": query, "system": "icd9cm"})

    actions = [get_ingest_action(config), get_ingest_action(config)]
    write_input_file(tmp_path, "more.csv", CLAIMS.replace("a,", "c,"))

    assert [*actions, get_ingest_action(config)] == ["ran", "skipped", "ran"]


@pytest.mark.parametrize(
    "sql",
    [
        {"query": "SELECT * FROM {source} JOIN wanted USING (id)"},
        {"query": "SELECT * FROM {source} WHERE id IN (SELECT id FROM wanted)"},
        {"query": "WITH own AS (SELECT id FROM wanted) SELECT * FROM {source} JOIN own USING (id)"},
        {"query": "WITH wanted AS (SELECT id FROM wanted) SELECT * FROM {source} JOIN wanted USING (id)"},
        {"query": "SELECT * FROM {source} JOIN IDENTIFIER('wan' || 'ted') USING (id)"},
        {"query": "SELECT * FROM {source} WHERE current_date > date'2001-01-01'"},
        {"filter": "year(now()) > 2001"},
    ],
    ids=[
        "join",
        "subquery",
        "WITH",
        "WITH of the same name",
        "IDENTIFIER",
        "query by the clock",
        "filter by the clock",
    ],
)
def test_sql_with_external_dependency_always_reruns(spark, tmp_path, sql):
    write_input_file(tmp_path, "claims.csv", CLAIMS)
    spark.sql("CREATE OR REPLACE TEMP VIEW wanted AS SELECT 'a' AS id")
    config = build_input_config(tmp_path, sql | {"system": "icd9cm"})
    run_pipeline(config, "ingest", engine="spark")

    plan = run_with_config("run", config, "ingest", "--dry-run", "--json", engine="spark")

    assert json.loads(plan.out)["steps"][0]["action"] == "run"
