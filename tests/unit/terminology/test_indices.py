import pytest

from claims_spark.terminology.comorbidity_indices import CHARLSON, ELIXHAUSER


def compute_index_score(index, system, codes):
    positions = {position for code in codes.split() for position in index.find_condition_indices((system, code))}
    conditions = [index.conditions[position] for position in positions]
    names = {condition.name for condition in conditions}
    return sum(condition.weight for condition in conditions if condition.superseded_by not in names)


@pytest.mark.parametrize(
    ("icd9", "icd10", "charlson", "elixhauser"),
    [
        ("4280 5856 25000", "I509 N186 E119", 1 + 2 + 1, 7 + 5),
        ("25000 25040", "E119 E1122", 2, 0),
        ("5715 5722", "K7460 K7290", 3, 11),
        ("1749 1970", "C50911 C7800", 6, 12),
        ("40391", "I120", 2, 5),
        ("27800 311", "E669 F329", 0, -4 - 3),
        ("250 428 278 496", "E11 I50 E66 J44", 3, 7 - 4 + 3),
        ("460 V70 780", "J00 Z00 R53", 0, 0),
    ],
)
def test_scores_match_published_weights_in_every_icd_edition(icd9, icd10, charlson, elixhauser):
    for system, codes in (("icd9cm", icd9), ("icd10cm", icd10), ("icd10", icd10)):
        assert compute_index_score(CHARLSON, system, codes) == charlson
        assert compute_index_score(ELIXHAUSER, system, codes) == elixhauser


@pytest.mark.parametrize("code", [("icd9cm", "250"), ("icd10cm", "E11"), ("icd10", "E14")])
def test_diabetes_category_maps_to_uncomplicated_condition(code):
    names = [
        index.conditions[position].name
        for index in (CHARLSON, ELIXHAUSER)
        for position in index.find_condition_indices(code)
    ]
    assert names == ["Diabetes without chronic complication", "Diabetes, uncomplicated"]


def test_procedure_code_maps_to_no_condition():
    assert CHARLSON.find_condition_indices(("icd9proc", "4280")) == []


@pytest.mark.parametrize(("index", "count"), [(CHARLSON, 17), (ELIXHAUSER, 31)])
def test_hierarchy_references_only_conditions_in_index(index, count):
    names = {condition.name for condition in index.conditions}
    assert len(names) == count
    assert {condition.superseded_by for condition in index.conditions} <= {None, *names}


@pytest.mark.parametrize("index", [CHARLSON, ELIXHAUSER], ids=["charlson", "elixhauser"])
@pytest.mark.parametrize(
    ("code", "predecessor"),
    [
        ("K7682", ("icd10cm", "K7290")),
        ("E11A", ("icd10cm", "E119")),
        ("J4A9", ("icd10cm", "J449")),
        ("I160", ("icd10cm", "I10")),
        ("Z95810", ("icd9cm", "V4502")),
        ("Z95828", ("icd9cm", "V434")),
    ],
)
def test_new_code_has_conditions_of_predecessor(index, code, predecessor):
    assert index.find_condition_indices(("icd10cm", code)) == index.find_condition_indices(predecessor)
