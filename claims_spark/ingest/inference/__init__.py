"""The first pass: column statistics, and the formats and parse plans that are inferred from them."""
