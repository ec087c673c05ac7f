"""Parsing of user-supplied description and grouping files."""

import pytest

from claims_spark.config.root import ReferenceFile
from claims_spark.errors import DataError
from claims_spark.ingest.reference.descriptions import read_description_files
from claims_spark.ingest.reference.groupings import read_groupings
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.code_sets.resolution import CodesInUse, select_matching_codes

CONCEPTS = (
    "concept_id\tconcept_name\tdomain_id\tvocabulary_id\tconcept_class_id\tstandard_concept\tconcept_code\n"
    '40\t"Lazy eye, so called\tCondition\tSNOMED\tDisorder\tS\t387742006\n'
    "201826\tType 2 diabetes mellitus\tCondition\tSNOMED\tDisorder\tS\t44054006\n"
    "2414397\tOffice visit\tProcedure\tCPT4\tCPT4\tS\t99213\n"
)


@pytest.fixture
def load_descriptions(tmp_path):
    def write_and_load(content, claims_system, **keys):
        (tmp_path / "titles.csv").write_text(content, keys.get("encoding", "utf-8"))
        return read_description_files(
            [ReferenceFile(path=str(tmp_path / "titles.csv"), **keys)], [claims_system], StoragePath.parse
        )

    return write_and_load


def test_athena_concept_table_is_parsed(load_descriptions):
    concepts = load_descriptions(CONCEPTS, "omop")
    assert concepts.get_description("omop", "201826") == "Type 2 diabetes mellitus"
    assert concepts.get_description("omop", "40") == '"Lazy eye, so called'
    assert concepts.get_description("omop", "41") is None
    assert concepts.get_description("hcpcs", "99213") == "Office visit"
    assert load_descriptions(CONCEPTS, "snomed").get_description("snomed", "44054006") == "Type 2 diabetes mellitus"


@pytest.mark.parametrize(
    "content",
    [
        "code,title\nDM,Diabetes\nK1.2,Kidney\n",
        "DM,Diabetes\nK1.2,Kidney\n",
        "dm;Diabetes\r\nk1.2;Kidney\r\n",
        "\ufeffDiabetes\tDM\nKidney\tK1.2\n",
        "id|group name|code|description\n1|Chronic conditions|DM|Diabetes\n2|Other conditions|K1.2|Kidney\n",
        "Our codes\n\nKode,Bezeichnung\nDM,Diabetes\nK1.2,Kidney\n",
        'CONCEPT_ID,CONCEPT_NAME\nDM,"Diabetes"\nK1.2,Kidney\n',
    ],
)
def test_description_file_formats_are_detected(load_descriptions, content):
    descriptions = load_descriptions(content, "local")
    assert [descriptions.get_description("local", code) for code in ("DM", "K12", "X")] == ["Diabetes", "Kidney", None]


def test_custom_descriptions_override_builtin_in_both_versions(load_descriptions):
    descriptions = load_descriptions("585.6,말기 신부전\n38.9,패혈증\nI10,고혈압\n", "icd9cm", encoding="cp949")
    assert [descriptions.get_description(*code) for code in (("icd9cm", "0389"), ("icd10cm", "I10"))] == [
        "패혈증",
        "고혈압",
    ]
    assert descriptions.get_description("icd9cm", "425") == "Cardiomyopathy"


def test_ambiguous_codes_require_system_key(load_descriptions):
    content = "99213,Office visit\n80053,Metabolic panel\n36415,Blood draw\n"
    with pytest.raises(DataError, match="give the file's `system`"):
        load_descriptions(content, "icd9cm")
    assert load_descriptions(content, "icd9cm", system="cpt").get_description("hcpcs", "99213") == "Office visit"


def test_secondary_ccsr_categories_are_selectable(tmp_path):
    (tmp_path / "ccsr.csv").write_text(
        "'ICD-10-CM CODE','CCSR CATEGORY 1','CCSR CATEGORY 1 DESCRIPTION','CCSR CATEGORY 2',"
        "'CCSR CATEGORY 2 DESCRIPTION'\n'I129','CIR008',Pressure,'GEN003',Kidney\n'N186','GEN003',Kidney,' ',\n"
    )
    grouping = read_groupings([ReferenceFile(path=str(tmp_path / "ccsr.csv"))], ["icd10cm"], StoragePath.parse)
    codes = [("icd10cm", code) for code in ("I129", "N186", "N184")]
    assert select_matching_codes(["ccsr:GEN003"], CodesInUse(codes, ["icd10cm"], grouping)) == set(codes[:2])
    assert grouping.get_main_group("icd10cm", "I129") == "CIR008 Pressure"


@pytest.mark.parametrize("header", ["code,title", "concept_id,concept_name"])
def test_float_formatted_ids_are_normalized(load_descriptions, header):
    assert (
        load_descriptions(f"{header}\n201826.0,Diabetes\n40.0,Lazy eye\n", "omop").get_description("omop", "201826")
        == "Diabetes"
    )


def test_edited_concept_table_is_parsed(load_descriptions):
    content = "Concept Id,Concept Name,Concept Code\n201826,Diabetes,44054006\n  \n40,Lazy eye,387742006\n"
    assert load_descriptions(content, "omop").get_description("omop", "40") == "Lazy eye"
