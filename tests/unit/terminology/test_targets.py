import pytest

from claims_spark.config.root import ReferenceFile
from claims_spark.errors import ConfigError
from claims_spark.ingest.reference.groupings import read_groupings
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.code_sets.resolution import CodesInUse, find_leaking_categories, select_matching_codes
from claims_spark.terminology.descriptions import get_official_description
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.registry import format_code_label, get_code_category

ICD9_CODES = [("icd9cm", code) for code in ("5856", "5853", "5849", "4019", "042", "E8809", "V451")]
ICD10_CODES = [("icd10cm", code) for code in ("N186", "N179", "I10", "E8809")]
PROCEDURE = ("icd9proc", "585")


def build_codes_in_use(codes):
    return CodesInUse([*codes, PROCEDURE], {system for system, _ in codes}, Grouping())


@pytest.mark.parametrize(
    ("selector", "codes"),
    [
        ("585", {"5856", "5853"}),
        ("585.6", {"5856"}),
        ("580-589", {"5856", "5853", "5849"}),
        ("042", {"042"}),
        ("ccs:158", {"5856", "5853", "V451"}),
    ],
)
def test_unprefixed_selector_matches_only_diagnoses(selector, codes):
    assert select_matching_codes([selector], build_codes_in_use(ICD9_CODES)) == {("icd9cm", code) for code in codes}


def test_system_prefix_selects_procedure():
    assert select_matching_codes(["icd9proc:58.5"], build_codes_in_use(ICD9_CODES)) == {PROCEDURE}


@pytest.mark.parametrize(
    ("selector", "message"),
    [("42", "not a code prefix"), ("E8809", "both ICD-9 and ICD-10"), ("ccs:9999", "no such group")],
)
def test_invalid_or_ambiguous_selector_is_rejected(selector, message):
    with pytest.raises(ConfigError, match=message):
        select_matching_codes([selector], build_codes_in_use(ICD9_CODES + ICD10_CODES))


def test_dot_position_disambiguates_e_codes():
    assert select_matching_codes(["E88.09"], build_codes_in_use(ICD9_CODES + ICD10_CODES)) == {("icd10cm", "E8809")}


def test_target_masks_its_category_and_equivalents():
    hidden = find_leaking_categories(["585.3"], build_codes_in_use(ICD9_CODES + ICD10_CODES))
    assert hidden.intersection(
        (system, get_code_category(system, code)) for system, code in [*ICD9_CODES, *ICD10_CODES, PROCEDURE]
    ) == {
        ("icd9cm", "585"),
        ("icd10cm", "N18"),
    }


def test_labels_are_formatted_per_code_system():
    labels = [
        format_code_label(*code)
        for code in (("icd9cm", "E8809"), ("icd10cm", "E8809"), ("icd9cm", "486"), ("icd9proc", "3995"))
    ]
    assert labels == ["E880.9", "E88.09", "486", "icd9proc:39.95"]


def test_builtin_description_is_returned():
    assert get_official_description("icd9cm", "5856") == "End stage renal disease"


@pytest.mark.parametrize(
    ("content", "group"),
    [
        ("code,group\n585.6,kidney\n38.9,blood\n", "kidney"),
        ("5856;kidney\n0389;blood\n", "kidney"),
        ("group;code\nkidney;585,6\nblood;038,9\n", "kidney"),
        (
            "NOTE: a title.\n'ICD-9-CM CODE','CCS CATEGORY','CCS CATEGORY DESCRIPTION','X'\n'5856 ','7  ','Mine "
            "',\"A, B\"\n'0389 ','8  ','Other',\"C\"\n",
            "7 Mine",
        ),
    ],
)
def test_custom_grouping_overrides_builtin(tmp_path, content, group):
    (tmp_path / "groups.csv").write_text(content)
    grouping = read_groupings([ReferenceFile(path=str(tmp_path / "groups.csv"))], ["icd9cm"], StoragePath.parse)
    assert grouping.get_main_group("icd9cm", "5856") == group
    assert grouping.get_main_group("icd9cm", "4019") is None
    assert grouping.get_main_group("icd9cm", "0389")
    assert grouping.get_main_group("icd10cm", "N186") == "GEN003 Chronic kidney disease"
