"""The Arrow types of the columns that several tables share."""

import pyarrow as pa

STRING = pa.string()
INT = pa.int32()
COUNT = pa.int64()
REAL = pa.float64()
BOOLEAN = pa.bool_()
DATE = pa.date32()
AMOUNT = pa.decimal128(18, 4)
AMOUNT_TOTAL = pa.decimal128(28, 4)
STRING_LIST = pa.list_(STRING)
STRING_MAP = pa.map_(STRING, STRING)
VECTOR = pa.list_(pa.float32())

CODE = {"system": STRING, "code": STRING}
PAIR = {"system_a": STRING, "code_a": STRING, "system_b": STRING, "code_b": STRING}
MODEL = {"target": STRING, "model": STRING}
INTERVAL = {"value": REAL, "lower": REAL, "upper": REAL}
METRIC = {"subgroup": STRING, "metric": STRING, **INTERVAL, "patients": COUNT, "cases": COUNT}
