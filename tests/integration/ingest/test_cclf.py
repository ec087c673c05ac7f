"""CMS's Claim and Claim Line Feed, in fixed-width and in delimited files, from `init` to the final claims."""

import random
from collections import Counter
from datetime import date

import pytest

from claims_spark.common.arrays import to_epoch_day
from claims_spark.ingest.patients.id_crosswalk import IdCrosswalk
from tests.helpers.stored_histories import read_histories
from tests.helpers.support import read_event_tuples, run_ingest_stage, write_input_file
from tests.integration.ingest.test_init import check_and_ingest, propose_config

OLD_MBI, MBI = "1AA0AA0AA01", "1AA0AA0AA02"
#: The columns of each file type with their first positions in the CCLF Information Packet, and then its rows.
FILES = {
    1: (
        "CUR_CLM_UNIQ_ID:1 PRVDR_OSCAR_NUM:14 BENE_MBI_ID:20 CLM_TYPE_CD:42 CLM_FROM_DT:44 CLM_THRU_DT:54 "
        "CLM_BILL_CLSFCTN_CD:65 PRNCPL_DGNS_CD:66 CLM_MDCR_NPMT_RSN_CD:80 CLM_PMT_AMT:82 CLM_ADJSMT_TYPE_CD:149 "
        "CLM_IDR_LD_DT:161 DGNS_PRCDR_ICD_IND:188",
        f"0000000000011,010001,{OLD_MBI},60,2024-01-02,2024-01-05,1,I5023,,00000000009000.00,0,2024-01-20,0",
        f"0000000000013,010001,{MBI},60,2024-01-02,2024-01-05,1,I5033,,00000000009500.00,2,2024-03-20,0",
        f"0000000000012,010001,{MBI},60,2024-01-02,2024-01-05,1,I5023,,00000000009000.00,1,2024-03-20,0",
        f"0000000000014,010001,{MBI},40,2024-02-01,2024-02-01,3,R079,,           400.00,0,2024-02-10,0",
        f"0000000000015,010001,{MBI},40,2024-02-07,2024-02-07,3,M545,N,             0.00,0,2024-02-10,0",
    ),
    2: (
        "CUR_CLM_UNIQ_ID:1 BENE_MBI_ID:24 CLM_TYPE_CD:46 CLM_LINE_PROD_REV_CTR_CD:68 CLM_FROM_DT:104 CLM_THRU_DT:114 "
        "CLM_LINE_CVRD_PD_AMT:148",
        f"0000000000014,{MBI},40,0450,2024-02-01,2024-02-01,400.00",
    ),
    3: (
        "CUR_CLM_UNIQ_ID:1 BENE_MBI_ID:14 CLM_PRCDR_CD:40 CLM_FROM_DT:74 CLM_THRU_DT:84 DGNS_PRCDR_ICD_IND:94",
        f"0000000000013,{MBI},5A1D70Z,2024-01-02,2024-01-05,0",
    ),
    4: (
        "CUR_CLM_UNIQ_ID:1 BENE_MBI_ID:14 CLM_DGNS_CD:41 CLM_FROM_DT:65 CLM_THRU_DT:75 DGNS_PRCDR_ICD_IND:92",
        f"0000000000011,{OLD_MBI},N183,2024-01-02,2024-01-05,0",
        f"0000000000013,{MBI},N184,2024-01-02,2024-01-05,0",
        f"0000000000015,{MBI},G8929,2024-02-07,2024-02-07,0",
    ),
    5: (
        "CUR_CLM_UNIQ_ID:1 CLM_LINE_NUM:14 BENE_MBI_ID:24 CLM_FROM_DT:48 CLM_THRU_DT:58 CLM_POS_CD:76 "
        "CLM_LINE_FROM_DT:78 CLM_LINE_HCPCS_CD:98 CLM_LINE_CVRD_PD_AMT:103 CLM_LINE_DGNS_CD:119 CLM_PRCSG_IND_CD:148 "
        "CLM_ADJSMT_TYPE_CD:150 CLM_IDR_LD_DT:162 CLM_CNTL_NUM:172 CLM_DGNS_12_CD:354",
        f"0000000000051,1,{MBI},2024-02-15,2024-02-15,11,2024-02-15,99214,80.00,I10,A,0,2024-02-20,71,E785",
        f"0000000000051,2,{MBI},2024-02-15,2024-02-15,11,2024-02-15,93000,0.00,I10,C,0,2024-02-20,71,~",
        # A cancellation whose original precedes the files, and its replacement with the same amount.
        f"0000000000053,1,{MBI},2023-12-01,2023-12-01,11,2023-12-01,99213,60.00,E119,A,2,2024-02-20,72,~",
        f"0000000000052,1,{MBI},2023-12-01,2023-12-01,11,2023-12-01,99213,60.00,E109,A,1,2024-02-20,72,~",
    ),
    6: (
        "CUR_CLM_UNIQ_ID:1 CLM_LINE_NUM:14 BENE_MBI_ID:24 CLM_FROM_DT:48 CLM_THRU_DT:58 CLM_POS_CD:69 "
        "CLM_LINE_FROM_DT:71 CLM_LINE_HCPCS_CD:91 CLM_LINE_CVRD_PD_AMT:96 CLM_ADJSMT_TYPE_CD:136 CLM_CNTL_NUM:158",
        f"0000000000061,1,{MBI},2024-03-01,2024-03-01,12,2024-03-01,E0601,70.00,0,81",
    ),
    7: (
        "CUR_CLM_UNIQ_ID:1 BENE_MBI_ID:14 CLM_LINE_NDC_CD:36 CLM_LINE_FROM_DT:49 CLM_SRVC_PRVDR_GNRC_ID_NUM:61 "
        "CLM_LINE_DAYS_SUPLY_QTY:107 CLM_ADJSMT_TYPE_CD:151 CLM_IDR_LD_DT:163 CLM_LINE_RX_SRVC_RFRNC_NUM:173 "
        "CLM_LINE_RX_FILL_NUM:185",
        f"0000000000071,{MBI},00093104801,2024-01-10,19,000000090,0,2024-01-15,301,0",
        f"0000000000072,{MBI},00093104801,2024-01-10,19,000000030,2,2024-03-20,301,0",
        f"0000000000073,{MBI},00378180001,2024-01-10,19,000000060,0,2024-01-15,302,0",
        f"0000000000074,{MBI},00378180001,2024-01-10,19,000000060,1,2024-03-20,302,0",
    ),
    8: ("BENE_MBI_ID:1 BENE_DOB:33 BENE_SEX_CD:43 BENE_DEATH_DT:52", f"{OLD_MBI},1945-06-12,2,"),
    9: ("HICN_MBI_XREF_IND:1 CRNT_NUM:2 PRVS_NUM:13 PRVS_ID_EFCTV_DT:24", f"M,{MBI},{OLD_MBI},2018-05-01"),
}


def write_fixed_width_files(directory, delivery="D240410"):
    for file_type, (columns, *rows) in FILES.items():
        starts = [int(column.partition(":")[2]) - 1 for column in columns.split()]
        lines = []
        for row in rows:
            line = ""
            for start, value in zip(starts, row.split(","), strict=True):
                line = line.ljust(start) + value
            lines.append(line + "\r\n")
        write_input_file(directory, f"P.A1234.ACO.ZC{file_type}Y24.{delivery}.T1200000", "".join(lines))
    write_input_file(directory, f"P.A1234.ACO.ZCAY24.{delivery}.T1200000", f"0000000000011{MBI}{60:13}2024-01-02\r\n")


def write_delimited_files(directory):
    for file_type, (columns, *rows) in FILES.items():
        header = ",".join(column.partition(":")[0] for column in columns.split())
        write_input_file(directory, f"file{file_type}.csv", "\n".join([header, *rows]) + "\n")
    codes = f"CUR_CLM_UNIQ_ID,BENE_MBI_ID,CLM_ACTV_CARE_FROM_DT,CLM_MIPS_PMT_AMT\n0000000000011,{MBI},2024-01-02,5.00\n"
    write_input_file(directory, "payment_models.csv", codes)


def write_two_deliveries(directory):
    write_fixed_width_files(directory)
    write_fixed_width_files(directory, "D240510")


@pytest.fixture(scope="module", params=[write_delimited_files, write_two_deliveries])
def results(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cclf")
    request.param(directory)
    propose_config(directory)
    return check_and_ingest(directory)


def test_events_are_those_of_final_paid_claims_under_current_mbi(results):
    events = read_event_tuples(results)
    assert {patient for patient, *_ in events} == {MBI}
    expected = "I5033 N184 5A1D70Z R079 I10 E785 99214 E119 99213 E0601 00093104801"
    assert sorted(code for *_, code in events) == sorted(expected.split())


def test_encounters_have_final_amounts_and_settings(results):
    encounters = [(row["setting"], row["cost"]) for row in results.table("encounters").to_pylist()]
    expected = [("emergency", 400), ("home", 70), ("inpatient", 9500), ("office", 60), ("office", 80), ("pharmacy", 0)]
    assert sorted(encounters) == expected


def test_demographics_follow_crosswalk(results):
    (patient,) = results.table("patients").to_pylist()
    assert (patient["patient_id"], patient["birth_date"], patient["sex"]) == (MBI, date(1945, 6, 12), "F")


@pytest.mark.parametrize(("day", "stay_cost", "supplies"), [(19, 9000, [60, 90]), (20, 9500, [30])])
def test_version_counts_until_its_correction_is_loaded(results, day, stay_cost, supplies):
    as_of = to_epoch_day(date(2024, 3, day))
    (block,) = (block for block in read_histories(results) if block.events.patient_count)
    visits = block.visits
    is_active_stay = (visits.received <= as_of) & (as_of < visits.until) & (visits.end > visits.day)
    assert visits.amount[is_active_stay].sum() == stay_cost * 10_000
    assert sorted(block.fills.select_as_of(as_of).days_supply) == supplies


def test_final_amount_is_signed_sum_of_versions_in_any_row_order(tmp_path):
    """Section 5.3 of the Information Packet: originals and adjustments are debits, and cancellations credits."""
    rng = random.Random(0)
    rows, expected = [], Counter()
    for patient in map(str, range(60)):
        active = []
        for month in range(2, 8):
            issued = []
            if active and rng.random() < 0.7:
                issued.append((1, active.pop(rng.randrange(len(active)))))
            if rng.random() < 0.7:
                active.append(rng.choice([0, 100, 250]))
                issued.append((2 if issued else 0, active[-1]))
            for version_type, amount in issued:
                rows.append(f"{patient},{len(rows)},2024-01-02,2024-0{month}-01,I10,{amount},{version_type},7")
                expected[patient] += -amount if version_type == 1 else amount
    rng.shuffle(rows)
    write_input_file(tmp_path, "a.csv", "\n".join(["id,claim,day,loaded,dx,paid,type,provider", *rows]))
    source = {"date": "day", "received": "loaded", "claim": "claim", "amount": "paid"}
    results = run_ingest_stage(tmp_path, source | {"adjustments": {"type": "type", "key": "provider"}})
    actual = Counter()
    for row in results.table("claims").to_pylist():
        actual[row["patient_id"]] += row["amount"]
    assert actual == expected


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [("ab bc", {"a": "c", "b": "c"}), ("bc ab", {"a": "c", "b": "c"}), ("ab ba", {"b": "a"}), ("aa", {})],
)
def test_crosswalk_resolves_chains_and_cycles(pairs, expected):
    crosswalk = IdCrosswalk.from_pairs(map(tuple, pairs.split()))
    assert dict(zip(crosswalk.old_ids.to_pylist(), crosswalk.current_ids.to_pylist(), strict=True)) == expected


def test_spark_reads_fixed_width_files_as_embedded_engine_does(spark, tmp_path):
    write_fixed_width_files(tmp_path)
    sources = [{"path": str(tmp_path / "in"), "layout": f"cclf_part_{part}"} for part in "ad"]
    expected = read_event_tuples(run_ingest_stage(tmp_path / "embedded", sources, shared_patient_ids=True))
    assert read_event_tuples(run_ingest_stage(tmp_path, sources, "spark", shared_patient_ids=True)) == expected
