"""The fixed-width files of CMS's Claim and Claim Line Feed (CCLF), which have no header.

A file's type is recognized from the positions of its dates, so it may have any name. The positions are those of
version 36 of the CCLF Information Packet. CMS adds new fields at the end of a record.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.sources.discovery import InputFile
from claims_spark.sources.formats.delimited import DelimitedTable

#: The summary file and the two files of payment model codes, by their delivered or their usual name.
UNUSED_FILE_NAME = re.compile(r"\.ZC[0AB]W?[YR]\d\d\.|(^|[^a-z])cclf[_-]?[0ab]([^a-z\d]|$)", re.I)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SAMPLE_LINES = 20
#: A character that no line has, so that the CSV parser reads each line as one field.
_NO_SEPARATOR = "\x1f"

#: Each field is `NAME:FIRST-LAST`, counted from 1. A `*` marks the dates by which the record type is recognized.
_RECORD_TYPES = {
    "CCLF1": """
        CUR_CLM_UNIQ_ID:1-13 PRVDR_OSCAR_NUM:14-19 BENE_MBI_ID:20-30 CLM_TYPE_CD:42-43 *CLM_FROM_DT:44-53
        *CLM_THRU_DT:54-63 CLM_BILL_FAC_TYPE_CD:64-64 CLM_BILL_CLSFCTN_CD:65-65 PRNCPL_DGNS_CD:66-72 ADMTG_DGNS_CD:73-79
        CLM_MDCR_NPMT_RSN_CD:80-81 CLM_PMT_AMT:82-98 BENE_PTNT_STUS_CD:102-103 DGNS_DRG_CD:104-107
        FAC_PRVDR_NPI_NUM:109-118 CLM_ADJSMT_TYPE_CD:149-150 CLM_EFCTV_DT:151-160 CLM_IDR_LD_DT:161-170
        CLM_ADMSN_TYPE_CD:182-183 CLM_BILL_FREQ_CD:186-186 DGNS_PRCDR_ICD_IND:188-188 CLM_BLG_PRVDR_OSCAR_NUM:293-312
    """,
    "CCLF2": """
        CUR_CLM_UNIQ_ID:1-13 CLM_LINE_NUM:14-23 BENE_MBI_ID:24-34 CLM_TYPE_CD:46-47 CLM_LINE_PROD_REV_CTR_CD:68-71
        CLM_LINE_HCPCS_CD:82-86 *CLM_FROM_DT:104-113 *CLM_THRU_DT:114-123
    """,
    "CCLF3": """
        CUR_CLM_UNIQ_ID:1-13 BENE_MBI_ID:14-24 CLM_TYPE_CD:36-37 CLM_VAL_SQNC_NUM:38-39 CLM_PRCDR_CD:40-46
        *CLM_FROM_DT:74-83 *CLM_THRU_DT:84-93 DGNS_PRCDR_ICD_IND:94-94
    """,
    "CCLF4": """
        CUR_CLM_UNIQ_ID:1-13 BENE_MBI_ID:14-24 CLM_TYPE_CD:36-37 CLM_PROD_TYPE_CD:38-38 CLM_VAL_SQNC_NUM:39-40
        CLM_DGNS_CD:41-47 *CLM_FROM_DT:65-74 *CLM_THRU_DT:75-84 CLM_POA_IND:85-91 DGNS_PRCDR_ICD_IND:92-92
    """,
    "CCLF5": """
        CUR_CLM_UNIQ_ID:1-13 CLM_LINE_NUM:14-23 BENE_MBI_ID:24-34 CLM_TYPE_CD:46-47 *CLM_FROM_DT:48-57
        *CLM_THRU_DT:58-67 CLM_PRVDR_SPCLTY_CD:73-74 CLM_POS_CD:76-77 *CLM_LINE_FROM_DT:78-87 CLM_LINE_THRU_DT:88-97
        CLM_LINE_HCPCS_CD:98-102 CLM_LINE_CVRD_PD_AMT:103-117 CLM_LINE_DGNS_CD:119-125 CLM_CARR_PMT_DNL_CD:146-147
        CLM_PRCSG_IND_CD:148-149 CLM_ADJSMT_TYPE_CD:150-151 CLM_EFCTV_DT:152-161 CLM_IDR_LD_DT:162-171
        CLM_CNTL_NUM:172-211 CLM_LINE_ALOWD_CHRG_AMT:223-239 CLM_DGNS_1_CD:276-282 CLM_DGNS_2_CD:283-289
        CLM_DGNS_3_CD:290-296 CLM_DGNS_4_CD:297-303 CLM_DGNS_5_CD:304-310 CLM_DGNS_6_CD:311-317 CLM_DGNS_7_CD:318-324
        CLM_DGNS_8_CD:325-331 DGNS_PRCDR_ICD_IND:332-332 CLM_DGNS_9_CD:333-339 CLM_DGNS_10_CD:340-346
        CLM_DGNS_11_CD:347-353 CLM_DGNS_12_CD:354-360
    """,
    "CCLF6": """
        CUR_CLM_UNIQ_ID:1-13 CLM_LINE_NUM:14-23 BENE_MBI_ID:24-34 CLM_TYPE_CD:46-47 *CLM_FROM_DT:48-57
        *CLM_THRU_DT:58-67 CLM_POS_CD:69-70 *CLM_LINE_FROM_DT:71-80 CLM_LINE_THRU_DT:81-90 CLM_LINE_HCPCS_CD:91-95
        CLM_LINE_CVRD_PD_AMT:96-110 CLM_CARR_PMT_DNL_CD:132-133 CLM_PRCSG_IND_CD:134-135 CLM_ADJSMT_TYPE_CD:136-137
        CLM_EFCTV_DT:138-147 CLM_IDR_LD_DT:148-157 CLM_CNTL_NUM:158-197 CLM_LINE_ALOWD_CHRG_AMT:209-225
    """,
    "CCLF7": """
        CUR_CLM_UNIQ_ID:1-13 BENE_MBI_ID:14-24 CLM_LINE_NDC_CD:36-46 CLM_TYPE_CD:47-48 *CLM_LINE_FROM_DT:49-58
        PRVDR_SRVC_ID_QLFYR_CD:59-60 CLM_SRVC_PRVDR_GNRC_ID_NUM:61-80 CLM_DSPNSNG_STUS_CD:81-81
        CLM_LINE_DAYS_SUPLY_QTY:107-115 CLM_LINE_BENE_PMT_AMT:138-150 CLM_ADJSMT_TYPE_CD:151-152 CLM_EFCTV_DT:153-162
        *CLM_IDR_LD_DT:163-172 CLM_LINE_RX_SRVC_RFRNC_NUM:173-184 CLM_LINE_RX_FILL_NUM:185-193
    """,
    "CCLF8": """
        BENE_MBI_ID:1-11 BENE_FIPS_STATE_CD:23-24 BENE_FIPS_CNTY_CD:25-27 BENE_ZIP_CD:28-32 *BENE_DOB:33-42
        BENE_SEX_CD:43-43 BENE_RACE_CD:44-44 BENE_AGE:45-47 BENE_MDCR_STUS_CD:48-49 BENE_DUAL_STUS_CD:50-51
        BENE_DEATH_DT:52-61 BENE_ORGNL_ENTLMT_RSN_CD:167-167 BENE_ENTLMT_BUYIN_IND:168-168
        BENE_PART_A_ENRLMT_BGN_DT:169-178 BENE_PART_B_ENRLMT_BGN_DT:179-188
    """,
    "CCLF9": "HICN_MBI_XREF_IND:1-1 CRNT_NUM:2-12 PRVS_NUM:13-23 *PRVS_ID_EFCTV_DT:24-33 PRVS_ID_OBSLT_DT:34-43",
}
_FIELD = re.compile(r"(\*?)(\w+):(\d+)-(\d+)")


@dataclass(frozen=True)
class FixedWidthTable(DelimitedTable):
    """A text file whose columns are the half-open character `ranges` of each line."""

    ranges: tuple[tuple[int, int], ...]

    @property
    def field_count(self) -> int:
        return 1

    def get_field_types(self, positions: Sequence[int]) -> dict[str, pa.DataType]:
        return {"0": pa.string()}

    def select_column(self, fields: pa.RecordBatch, position: int) -> pa.Array:
        return pc.utf8_slice_codeunits(fields.column(0), *self.ranges[position])


def inspect_cclf(
    file: InputFile, lines: Sequence[str], encoding: str, aliases: Mapping[str, list[str]]
) -> FixedWidthTable | None:
    """Return the table in `file` if its first `lines` are fixed-width CCLF records."""
    records = [line for line in lines[:_SAMPLE_LINES] if line.strip()]
    # Every record starts with identifiers, whereas a delimited file has a separator there.
    if not records or any(re.search(r"[,;|\t]", record[:33]) for record in records):
        return None
    for specification in _RECORD_TYPES.values():
        fields = _FIELD.findall(specification)
        ranges = tuple((int(first) - 1, int(last)) for _, _, first, last in fields)
        dates = [slice(*each) for each, field in zip(ranges, fields, strict=True) if field[0]]
        if 2 * sum(all(_DATE.fullmatch(record[each]) for each in dates) for record in records) > len(records):
            names = tuple(name for _, name, _, _ in fields)
            return FixedWidthTable(file, names, frozenset(), aliases, encoding, _NO_SEPARATOR, 0, ranges)
    return None
