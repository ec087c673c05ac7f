import pytest

from claims_spark.config.loader import load_config
from claims_spark.config.sources import load_layouts
from claims_spark.errors import ConfigError
from tests.helpers.support import ROOT

SOURCE = {"path": "x.csv", "patient": "id", "diagnoses": "dx"}


def test_unquoted_codes_load_as_strings(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "source: {patient: no, diagnoses: dx}\nprediction: {targets: [042, 250.00, [585, N18]]}"
    )
    config = load_config(tmp_path / "c.yaml", ["report.highlight=[008.45]"])
    assert [target.codes for target in config.prediction.targets] == [["042"], ["250.00"], ["585", "N18"]]
    assert config.source[0].patient == ["no"]
    assert config.report.highlight == ["008.45"]


def test_overrides_apply_to_sections_lists_and_spark_keys():
    overrides = ["embedding.dimensions=50", "source.0.date=day", "source.system=ICD-9-CM", "spark.spark.ui.port=1"]
    config = load_config({"source": [SOURCE]}, overrides, "elsewhere")
    assert config.embedding.dimensions == 50
    assert config.source[0].date == ["day"]
    assert config.source[0].system == "icd9cm"
    assert config.spark == {"spark.ui.port": "1"}
    assert config.output.path == "elsewhere"


def test_date_format_override_needs_no_quotes():
    assert load_config({"source": SOURCE}, ["source.date_format=%d/%m/%Y"]).source[0].date_format == "%d/%m/%Y"


def test_unquoted_date_format_error_suggests_quotes(tmp_path):
    (tmp_path / "c.yaml").write_text("source:\n  date_format: %d/%m/%Y\n")
    with pytest.raises(ConfigError, match=r"starts with % or \* in quotes"):
        load_config(tmp_path / "c.yaml")


@pytest.mark.parametrize("layout", load_layouts("claims"))
def test_layout_defines_complete_source(layout):
    patients = {"layout": layout} if layout in load_layouts("patients") else []
    config = load_config({"source": {"layout": layout}, "patients": patients})
    assert config.has_dates
    assert load_config(config) == config


def test_explicit_keys_override_layout():
    source = load_config({"source": {"layout": "desynpuf", "procedures": []}}).source[0]
    assert source.patient == ["DESYNPUF_ID"]
    assert source.procedures == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"embeding": {}}, "unknown key embeding; did you mean embedding"),
        ({"embedding": {"dimension": 5}}, "embedding: unknown key dimension; did you mean dimensions"),
        ({"embedding": {"dimensions": "many"}}, "embedding.dimensions: .*integer"),
        ({"source": {"layout": "desynpf"}}, "did you mean desynpuf"),
        ({"source": {"diagnoses": "dx"}}, "source.patient: this key is required"),
        ({"source": SOURCE | {"line": "line_number"}}, "line needs claim"),
        ({"source": SOURCE | {"encoding": "utf-9"}}, "no encoding utf-9"),
        ({"source": [SOURCE, SOURCE]}, "shared_patient_ids"),
        ({"cooccurrence": {"window": "days"}}, "needs source.date"),
        ({"prediction": {"targets": [250.00]}}, "write the code as text"),
    ],
)
def test_invalid_config_raises_descriptive_error(changes, message):
    with pytest.raises(ConfigError, match=message):
        load_config({"source": SOURCE} | changes)


def test_duplicate_key_is_rejected(tmp_path):
    (tmp_path / "c.yaml").write_text("seed: 1\nseed: 2")
    with pytest.raises(ConfigError, match="seed is given twice"):
        load_config(tmp_path / "c.yaml")


@pytest.mark.parametrize("name", ["code2vec", "autoencoder", "warehouse", "demo"])
def test_presets_round_trip(name):
    config = load_config(ROOT / "conf" / f"{name}.yaml")
    assert load_config(config) == config
