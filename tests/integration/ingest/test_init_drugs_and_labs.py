"""`init` recognizes pharmacy, professional and lab files, and proposes a config that runs as written."""

import pytest

from tests.helpers.support import read_event_tuples, write_input_file
from tests.integration.ingest.test_init import build_csv, check_and_ingest, propose_config

PHARMACY = build_csv(
    "Member ID,Date Written,Fill Date,Rx Number,NDC,Qty,Days Supply,Supply End Date,Plan Paid,POS",
    "{n},2021-01-03,2021-02-15,7{n},00093-1048-01,250,30,2021-03-17,12.50,12",
)
LABS = build_csv(
    "MemberID,OrderDate,ResultDate,CollectionDate,TestCode,LOINC,ResultNum,ResultValue,ResultUnits,RefHigh,Dx",
    "{n},2021-02-13,2021-02-17,2021-02-15,A1C,4548-4,,<5.7,%,5.6,{code}",
)
PROFESSIONAL = build_csv("member,claim_id,service_date,cpt,modifier,pos,paid", "{n},8{n},2021-02-15,99213,25,11,80")
MEDICAL = build_csv("member,claim_id,service_date,dx1,hcpcs,ndc,paid", "{n},9{n},2014-02-15,{code},99214,,70")
MEMBERS = build_csv("member,dob,sex", "{n},1950-01-31,F")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "expected", "event"),
    [
        (
            PHARMACY,
            {"days_supply": "Days Supply", "discharge": None, "setting": {"name": "pharmacy"}},
            ("ndc", "00093104801"),
        ),
        (LABS, {"value": "ResultValue", "unit": "ResultUnits", "received": "ResultDate"}, ("loinc", "4548-4")),
        (PROFESSIONAL, {"procedures": ["cpt"], "setting": "pos"}, ("hcpcs", "99213")),
        (build_csv("member,drawn,test,result", "{n},2021-02-15,718-7,13.{n}"), {"value": "result"}, ("loinc", "718-7")),
        (build_csv("member,date,test_name,result", "{n},2021-02-15,Hgb,13.{n}"), {"value": "result"}, ("lab", "HGB")),
        (
            build_csv("member,filled,drug_name,days", "{n},2021-02-15,Aspirin,30"),
            {"days_supply": "days"},
            ("drug", "ASPIRIN"),
        ),
        (
            build_csv(
                "claim_id,claim_line_number,person_id,member_id,dispensing_date,ndc_code,days_supply,paid_date,paid_amount",
                "9{n},1,{n},m{n},2021-02-15,00093104801,30,2021-02-20,4",
            ),
            {"layout": "tuva_pharmacy"},
            ("ndc", "00093104801"),
        ),
        (
            build_csv(
                "person_id,patient_id,source_order_code,source_component_code,status,result,result_datetime,"
                "collection_datetime,source_units",
                "{n},p{n},,4548-4,final,7.2,2021-02-16 08:00:00,2021-02-15 09:30:00,%",
            )
            + "1000,p1000,,718-7,Entered in error,1,2021-02-16 08:00:00,2021-02-15 09:30:00,g/dL\n",
            {"layout": "tuva_lab"},
            ("loinc", "4548-4"),
        ),
        (
            build_csv(
                "person_id,source_code,result,result_date,collection_date,source_units", "{n},4548-4,7,2021-02-15,,%"
            ),
            {"layout": "tuva_lab"},
            ("loinc", "4548-4"),
        ),
        (
            build_csv(
                "DML_IND|PDE_ID|FINAL_ACTION|BENE_ID|SRVC_DT|PD_DT|PROD_SRVC_ID|DAYS_SUPLY_NUM|TOT_RX_CST_AMT",
                "INSERT|9{n}|F|{n}|15-FEB-2021|27-FEB-2021|00093104801|30|55.00",
            )
            + "INSERT|7|N|1000|15-FEB-2021|27-FEB-2021|00378180001|30|9.00\n",
            {"layout": "cms_pde"},
            ("ndc", "00093104801"),
        ),
        (
            build_csv("DESYNPUF_ID,PDE_ID,SRVC_DT,PROD_SRVC_ID,DAYS_SUPLY_NUM", "{n},9{n},20210215,00093104801,30"),
            {"layout": "cms_pde"},
            ("ndc", "00093104801"),
        ),
    ],
    ids=range(11),
)
def test_init_recognizes_single_file(tmp_path, content, expected, event):
    write_input_file(tmp_path, "data.csv", content)
    source = propose_config(tmp_path)["source"]
    assert {key: source.get(key) for key in expected} == expected
    assert read_event_tuples(check_and_ingest(tmp_path)) == [(str(n), "2021-02-15", *event) for n in range(1000, 1060)]


def test_init_gives_directory_one_source_for_each_file_type(tmp_path):
    for name, content in zip("abcde", (LABS, PHARMACY, MEDICAL, PROFESSIONAL, MEMBERS), strict=True):
        write_input_file(tmp_path, f"{name}.csv", content)
    assert [source.get("name") for source in propose_config(tmp_path)["source"]] == [None, None, "labs", "pharmacy"]
    results = check_and_ingest(tmp_path)
    assert {system for _, _, system, _ in read_event_tuples(results)} == {"icd9cm", "hcpcs", "ndc", "loinc"}
    assert sum(results.table("encounters")["cost"].to_pylist()) == 60 * (12.5 + 80 + 70)
    assert results.facts("ingest")["patient_match"]["both"] == 60
