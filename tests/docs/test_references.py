"""The generated pages of docs/reference/ are current, and cover the public interface."""

import re

import pytest

from claims_spark.config.loader import load_config
from claims_spark.config.root import Config
from claims_spark.outputs import schemas
from scripts.build_references import REFERENCE_DIRECTORY, RENDERERS, render_page


@pytest.mark.parametrize("name", RENDERERS)
def test_reference_is_current(name):
    assert (REFERENCE_DIRECTORY / name).read_text() == render_page(name), "run `make references`"


def test_documented_defaults_leave_config_unchanged():
    minimal = {"source": {"layout": "desynpuf"}}
    overrides = []
    for section in render_page("config.md").split("\n## ")[1:]:
        path = section.partition("\n")[0].strip("`")
        if path in ("output", "embedding", "prediction", "prediction.network"):
            rows = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", section, re.M)
            overrides += [f"{path}.{key}={default}" for key, default in rows]

    assert len(overrides) > 30
    assert load_config(minimal, overrides).model_dump() == load_config(minimal).model_dump()


def test_undocumented_config_key_is_rejected(monkeypatch):
    monkeypatch.setitem(Config.model_fields, "undocumented", Config.model_fields["seed"])
    monkeypatch.setattr(Config, "__annotations__", Config.__annotations__ | {"undocumented": int})

    with pytest.raises(ValueError, match=r"Config\.undocumented has no `#:` comment"):
        render_page("config.md")


def test_undocumented_table_is_rejected(monkeypatch):
    table = schemas.Table("undocumented", {})
    monkeypatch.setattr(schemas, "UNDOCUMENTED", table, raising=False)
    monkeypatch.setitem(schemas.TABLES_BY_WRITER, "ingest", [table])

    with pytest.raises(ValueError, match="the table undocumented has no `#:` comment"):
        render_page("tables.md")
