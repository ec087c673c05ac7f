"""The Spark adapter, which is the only package that imports pyspark at run time."""
