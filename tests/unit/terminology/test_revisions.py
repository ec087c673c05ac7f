"""Targets across the change from ICD-9 to ICD-10, and ranges in the classification's order."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claims_spark.errors import ConfigError
from claims_spark.terminology.code_sets.resolution import (
    CodesInUse,
    find_leaking_categories,
    resolve_target_codes,
    select_matching_codes,
)
from claims_spark.terminology.gem_crosswalk import GemTranslator
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.icd10_tables import _read_package_file, read_cm_order
from claims_spark.terminology.systems.registry import get_code_category, get_code_system


def parse_codes(code_list):
    """Parse space-separated codes into (system, code) tuples. The prefix `who:` marks WHO ICD-10."""
    codes = []
    for token in code_list.split():
        edition, _, code = token.replace(".", "").rpartition(":")
        codes.append(("icd10" if edition else "icd9cm" if code[0] in "0123456789V" else "icd10cm", code))
    return codes


def build_codes_in_use(codes):
    return CodesInUse(codes, {system for system, _ in codes}, Grouping())


CASES = [
    # Codes that have been split since the GEMs
    ("G20", "G20 G20.A1 332.0", "332.1 333.1"),
    ("332.0", "332.0 G20 G20.B2", "G21.11 G25.0"),
    ("N18.3", "N18.3 N18.31 585.3", "585.4 585 N18"),
    ("N18.30", "N18.30 N18.3 585.3", "N18.31 585.9"),
    ("M54.5", "M54.50 724.2", "724.5 724"),
    ("724.2", "M54.5 M54.50 M54.59", "M54.2 M54"),
    ("R05", "R05.1 786.2", "786.50 786"),
    ("R05.9", "R05 786.2", "R05.3"),
    ("I48.2", "I48.20 427.31", "427.32 I48.0"),
    ("E78.0", "E78.00 272.0", "272.4"),
    ("K21.0", "K21.00 530.11", "530.81"),
    ("R51", "R51.9 784.0", "784.7"),
    ("311", "F32.9 F32.A F32", "F32.2 F33"),
    ("F32.A", "F32.A F32.9 311", "F32.2 296.23"),
    # Codes that a yearly update added
    ("F32.9", "F32.9 F32.A", "F32.89"),
    ("K72.90", "K72.90 K76.82", "K76.81"),
    ("E11.9", "E11.9 E11.A", "E11.8"),
    ("E78.49", "E78.49 E78.4", "E78.41"),
    ("I21", "I21.A9", "I5A"),
    ("I16", "I16.0", "I10"),
    # Categories, at full length and bare
    ("250", "250.00 E10.9 E11.22 E11.621 E13.10 E11.A E10 E11 who:E14.9", "E08.9 O24.410 R73.03"),
    ("E11", "250.00 250.42 250", "250.01 249.00"),
    ("401", "401 I10 who:I10", "I11 I15"),
    ("I10", "401 401.1 401.9", "402 405"),
    ("486", "J18 J18.9", "J15"),
    ("496", "J44 J44.9", "J45"),
    ("I63", "434 434.91 433.11", "433.10 435"),
    ("I64", "who:I64 434.91", "431"),
    ("E14", "who:E14.9 250.00", "249.00"),
    ("icd10cm:N18", "N18.6 who:N18.5 585.6", "N17.9"),
    # A narrow target excludes much broader codes
    ("401.0", "401.0", "I10"),
    ("401.9", "401.9 I10", "401.1"),
    ("E10", "250.01", "250 250.00"),
    ("E11.9", "250.00", "250 E11"),
    ("Z79.84", "Z79.84", "V58.69"),
    ("G90.3", "G90.3", "333.0"),
    ("J45.50", "J45.50", "493.10 493.90"),
    # Groups
    ("ccs:49", "250.00 250 E11.9 E11", "Z46 Z96 Z46.81 Z96.41 Z96.651 E11.22"),
    ("ccs:50", "250.40 E11.22", "250 E11 E11.9"),
    ("ccsr:GEN003", "N18.6 N18.31 I12 I12.9 I13 I13.0 E11.22 585.6", "E11 E11.9 I10 584.9"),
    ("ccsr:END005", "E11.9 E11.22 E11 250.00 who:E11.9", "E10.9 250.01"),
    # An explicit translation takes precedence, and an unrelated code is still translated
    ("250 E11", "250.01 E11.9", "E10.9"),
    ("250 E11 428", "E11.9 I50.9", "E10.9"),
    ("585 I10", "N18.6 401.9", "N17.9"),
]


@pytest.mark.parametrize(("selectors", "included", "others"), CASES)
def test_target_selects_same_disease_in_both_icd_versions(selectors, included, others):
    data = build_codes_in_use(parse_codes(f"{included} {others}"))
    assert resolve_target_codes(selectors.split(), data) == set(parse_codes(included))
    hidden = find_leaking_categories(selectors.split(), data)
    assert hidden >= {(system, get_code_category(system, code)) for system, code in parse_codes(included)}


POOL = sorted({code for _, included, others in CASES for code in parse_codes(f"{included} {others}")})


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from([case[0] for case in CASES]), st.sets(st.sampled_from(POOL), min_size=1))
def test_code_selection_is_independent_of_other_codes(selectors, subset):
    among_all = resolve_target_codes(selectors.split(), build_codes_in_use(POOL))
    assert resolve_target_codes(selectors.split(), build_codes_in_use(sorted(subset))) == among_all & subset


def test_narrow_target_masks_broader_category():
    assert ("icd9cm", "786") in find_leaking_categories(["R05"], build_codes_in_use(parse_codes("R05 786")))
    assert ("icd10cm", "E10") in find_leaking_categories(["250", "E11"], build_codes_in_use(parse_codes("250 E10 E11")))


def test_diabetes_target_does_not_mask_device_codes():
    hidden = find_leaking_categories(["ccs:49"], build_codes_in_use(parse_codes("250.00 E11.9 Z46.89 Z96.1 Z96")))
    assert not hidden & set(parse_codes("Z46 Z96"))


def test_ambiguous_selector_resolves_to_matching_icd_version():
    data = build_codes_in_use(parse_codes("V45.11 Z99.2 Z95.1"))
    assert resolve_target_codes(["V45.1"], data) == set(parse_codes("V45.11 Z99.2"))
    with pytest.raises(ConfigError, match=r"write icd10cm:V45\.1 or icd9cm:V45\.1"):
        resolve_target_codes(["V45.1"], build_codes_in_use(parse_codes("401.9 Z99.2")))


@pytest.mark.parametrize(
    ("selector", "inside", "outside"),
    [
        ("M05-M14", "M1A.00X0 M10.9 M05.9", "M15.0"),
        ("C43-C44", "C4A.9 C44.91", "C45.0"),
        ("Z30-Z39", "Z3A.20", "Z40.00"),
        ("C76-C80", "C76.0 C80.1", "C7A.00 C7B.00"),
        ("C43-C4A", "C43.9 C4A.9", "C44.91"),
        ("M1A-M10", "M1A.9XX0 M10.9", "M08.00 M11.9"),
        ("C7A-C80", "C7A.00 C7B.8 C77.0", "C75.9"),
        ("G43.7-G43.8", "G43.701 G43.A0 G43.809", "G43.909"),
        ("M1", "M1A.00X0 M19.90", "M20.10"),
        ("C43", "C43.9", "C4A.9"),
    ],
)
def test_range_follows_classification_order(selector, inside, outside):
    assert select_matching_codes([selector], build_codes_in_use(parse_codes(f"{inside} {outside}"))) == set(
        parse_codes(inside)
    )


def test_icd9_e_codes_sort_last():
    data = build_codes_in_use([("icd9cm", code) for code in ("9999", "V451", "E8809")])
    assert {code for _, code in select_matching_codes(["800-V91"], data)} == {"9999", "V451"}
    assert {code for _, code in select_matching_codes(["icd9cm:V01-E999"], data)} == {"V451", "E8809"}


def test_range_selector_matches_tabular_list_blocks():
    xml = _read_package_file("simple_icd_10_cm", "*tabular*.xml").decode()
    blocks = {
        name: set(re.findall(r"<name>(\w{3})</name>", body))
        for name, body in re.findall(r'<section id="(\w{3}-\w{3})">(.*?)</section>', xml, re.DOTALL)
    }
    # A block without categories only heads the blocks that follow it.
    blocks = {name: members for name, members in blocks.items() if members}
    near_letters = {name: members for name, members in blocks.items() if name[0] in "CDIJMOQZ"}
    data = build_codes_in_use([("icd10cm", code) for code in read_cm_order() if len(code) == 3])
    assert {"M05-M14", "C43-C44", "Z30-Z39", "C76-C80"} <= set(near_letters)
    for name, members in near_letters.items():
        assert {code for _, code in select_matching_codes([f"icd10cm:{name}"], data)} == members, name


def test_subdivisions_sort_in_tabular_list_order():
    codes = [code for code in read_cm_order() if code[0] in "CG" and len(code) in (4, 5)]
    assert sorted(codes, key=get_code_system("icd10cm").get_sort_key) == codes


@pytest.mark.parametrize(
    ("code", "patients", "expected"),
    [
        ("J44", {"493": 2900, "491": 800, "496": 430}, "496"),
        ("S49", {"733": 730, "812": 130}, "812"),
        ("F32", {"311": 2700, "296": 630}, "311"),
        ("F32.A", {"311": 2700, "29620": 300}, "311"),
        ("who:E14.9", {"24900": 10, "25000": 900}, "25000"),
    ],
)
def test_equivalent_code_maximizes_expected_patient_overlap(code, patients, expected):
    translator = GemTranslator({("icd9cm", icd9_code): count for icd9_code, count in patients.items()})
    assert translator.find_equivalent_code(*parse_codes(code)) == ("icd9cm", expected)
