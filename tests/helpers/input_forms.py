"""One small claims table in each supported file format and CSV dialect."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl import Workbook

CLEAN_CSV = "id,day,dx1,dx2\n007,2014-05-30,0389,25000\n7,2014-06-01,486,\n7,2014-12-02,V5861,E8809\n"
EXPECTED_EVENTS = {
    ("007", "2014-05-30", "icd9cm", "0389"),
    ("007", "2014-05-30", "icd9cm", "25000"),
    ("7", "2014-06-01", "icd9cm", "486"),
    ("7", "2014-12-02", "icd9cm", "V5861"),
    ("7", "2014-12-02", "icd9cm", "E8809"),
}


def build_parquet(**data):
    file = io.BytesIO()
    pq.write_table(pa.table(data), file)
    return file.getvalue()


def build_workbook(**sheets):
    document = Workbook()
    document.remove(document.active)
    for sheet_name, rows in sheets.items():
        sheet = document.create_sheet(sheet_name)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def get_rejected_rows(results):
    return sorted((row["row"], row["reason"]) for row in results.table("rejected").to_pylist())


def build_csv_with_dates(*days):
    return CLEAN_CSV.replace("2014-05-30", days[0]).replace("2014-06-01", days[1]).replace("2014-12-02", days[2])


EQUIVALENT_CSVS = {
    "clean": CLEAN_CSV,
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "spaces after commas": CLEAN_CSV.replace(",", ", "),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "header case and spaces": CLEAN_CSV.replace("id,day,dx1,dx2", " ID ,Day, DX1,dx 2"),
    "empty rows": "\n" + CLEAN_CSV.replace("\n", "\n\n,,,\n  \n"),
    "title": "Claims, by member; 2014\nExported today,,,\n\n" + CLEAN_CSV,
    "excel separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN_CSV.splitlines()),
    "quoted line breaks": CLEAN_CSV.replace("\n", ',"a,\nb"\n'),
    "trailing separator on rows": CLEAN_CSV.replace("\n", ",\n").replace("dx2,", "dx2"),
    "repeated header and rows": CLEAN_CSV + CLEAN_CSV,
    "excel text guards": CLEAN_CSV.replace("007", '"=""007"""').replace("0389", '="0389"'),
    "dotted": CLEAN_CSV.replace("0389", "038.9")
    .replace("25000", "250.00")
    .replace("V5861", "V58.61")
    .replace("E8809", "E880.9"),
    "dotted without leading zero": CLEAN_CSV.replace("0389", "38.9").replace("25000", "250.00"),
    "decimal comma": CLEAN_CSV.replace(",", ";").replace("0389", "38,9").replace("25000", "250,00"),
    "lower case and padding": CLEAN_CSV.replace("V5861", " v5861 ").replace("486", "486--").replace("0389", "0389-"),
    "several in a cell": CLEAN_CSV.replace("0389,25000", '"038.9, 250.00",').replace("V5861,E8809", "V5861 E8809,"),
    **{
        f"placeholder {placeholder}": CLEAN_CSV.replace("486,", f"486,{placeholder}")
        for placeholder in ("?", "NA", "null", ".", "~", "-----", "N/A")
    },
    "timestamps": build_csv_with_dates("2014-05-30 23:59:59.5", "2014-06-01T00:00:00+13:00", "2014-12-02T23:00:00Z"),
    "yyyyMMdd": build_csv_with_dates("20140530", "20140601", "20141202.0"),
    "month names": build_csv_with_dates("30-May-2014", "01JUN2014:10:00:00", '"Dec 2, 2014"'),
    "us": build_csv_with_dates("5/30/2014 1:05 PM", "6/1/2014", "12/2/14"),
    "day first": build_csv_with_dates("30.05.2014", "01.06.2014", "02.12.2014"),
}
