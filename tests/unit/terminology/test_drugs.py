"""NDCs, ingredients, classes and procedure groups, as a user names them."""

import random
import zipfile

import pytest

from claims_spark.config.root import ReferenceFile
from claims_spark.errors import ConfigError, DataError
from claims_spark.ingest.reference.groupings import read_groupings
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.code_sets.resolution import CodesInUse, resolve_target_codes
from claims_spark.terminology.drugs.ingredient_names import normalize_ingredient
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.registry import get_code_system
from tests.helpers.drug_plan import list_packages, write_product_file

CODES = {
    "Glucophage": ("ndc", "00087606005"),
    "Janumet": ("ndc", "00006057582"),
    "Lipitor": ("ndc", "00071015523"),
    "Lantus": ("ndc", "00088222033"),
    "hemodialysis (CPT)": ("hcpcs", "90935"),
    "hemodialysis (ICD-9)": ("icd9proc", "3995"),
    "hemodialysis (ICD-10)": ("icd10pcs", "5A1D70Z"),
    "diabetes": ("icd10cm", "E119"),
}
IN_USE = CodesInUse(list(CODES.values()), ["icd10cm"], Grouping())


def read_directory(path):
    return read_groupings([ReferenceFile(path=str(path))], [], StoragePath.parse).drugs


@pytest.mark.parametrize(
    ("substance", "ingredient"),
    [
        ("ATORVASTATIN CALCIUM TRIHYDRATE", "atorvastatin"),
        ("Prednisolone  Sodium Phosphate", "prednisolone"),
        ("POTASSIUM CHLORIDE", "potassium chloride"),
        ("MAGNESIUM SULFATE, UNSPECIFIED FORM", "magnesium sulfate"),
        ("INSULIN GLARGINE-YFGN", "insulin glargine"),
        ("DIVALPROEX SODIUM", "valproate"),
    ],
)
def test_substance_resolves_to_its_ingredient(substance, ingredient):
    assert normalize_ingredient(substance) == ingredient


def test_every_spelling_of_an_ndc_has_its_ingredient():
    system = get_code_system("ndc")
    for ndc in random.Random(0).sample(list_packages("metformin"), 200):
        segments = [ndc[:5], ndc[5:9], ndc[9:]]
        ten_digits = [
            "-".join(segment[index == short :] for index, segment in enumerate(segments))
            for short in range(3)
            if segments[short][0] == "0"
        ]
        for spelling in (ndc, "-".join(segments), *ten_digits):
            assert system.parse(spelling) == ndc


@pytest.mark.parametrize(("spelling", "expected"), [("6586201099", "65862001099"), ("6586200109", None)])
def test_ten_bare_digits_are_read_only_if_they_are_one_drug(spelling, expected):
    assert get_code_system("ndc").parse(spelling) == expected


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (" Metformin HCl ", ["Glucophage", "Janumet"]),
        ("drug:sitagliptin", ["Janumet"]),
        ("insulin", ["Lantus"]),
        ("statins", ["Lipitor"]),
        ("HMG-CoA reductase inhibitor", ["Lipitor"]),
        ("class:biguanide", ["Glucophage", "Janumet"]),
        ("ndc:00071", ["Lipitor"]),
        ("rbcs:dialysis", ["hemodialysis (CPT)"]),
        ("ccsproc:58", ["hemodialysis (ICD-9)", "hemodialysis (ICD-10)"]),
        ("E11", ["diabetes"]),
    ],
)
def test_selector_resolves_to_codes(selector, expected):
    assert resolve_target_codes([selector], IN_USE) == {CODES[name] for name in expected}


def test_misspelled_drug_gets_a_suggestion():
    with pytest.raises(ConfigError, match="did you mean metformin"):
        resolve_target_codes(["metfromin"], IN_USE)


def test_newer_directory_adds_products_and_keeps_retired_ones(tmp_path):
    classes = "Agonists, Other [MoA], GIP Receptor Agonist [EPC], GLP-1 Receptor Agonist [EPC]"
    write_product_file(tmp_path / "product.txt", ("0002-1506", "TIRZEPATIDE", classes))
    with zipfile.ZipFile(tmp_path / "ndctext.zip", "w") as archive:
        archive.write(tmp_path / "product.txt", "product.txt")
    drugs = read_directory(tmp_path / "ndctext.zip")
    assert drugs.get_ingredients("00002150680") == ["tirzepatide"]
    assert drugs.get_classes("tirzepatide") == ["GIP Receptor Agonist", "GLP-1 Receptor Agonist"]
    assert drugs.get_ingredients(CODES["Lipitor"][1]) == ["atorvastatin"]


def test_package_file_is_rejected_by_cause(tmp_path):
    (tmp_path / "package.txt").write_text("PRODUCTID\tPRODUCTNDC\tNDCPACKAGECODE\nx\t0002-1506\t0002-1506-80\n")
    with pytest.raises(DataError, match=r"SUBSTANCENAME.*product\.txt"):
        read_directory(tmp_path / "package.txt")
