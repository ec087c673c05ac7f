"""Write a class data sharing archive of Spark's classes, with which each JVM of the tests starts in half the time.

Usage: python scripts/archive_spark_classes.py FILE
"""

import sys
import tempfile
from typing import Any

from pyspark.sql import SparkSession


def write_archive(file: str) -> None:
    """Run the kinds of job that a study runs. The JVM archives the classes that they loaded when it exits."""
    options = f"-XX:ArchiveClassesAtExit={file} -XX:TieredStopAtLevel=1 -Xlog:disable"
    settings = {"spark.driver.extraJavaOptions": options, "spark.master": "local[2]", "spark.ui.enabled": "false"}
    spark = SparkSession.Builder().config(map=settings).getOrCreate()
    with tempfile.TemporaryDirectory() as directory:
        rows = spark.range(100).repartition(2, "id").mapInArrow(lambda batches: batches, "id long")
        rows.groupBy("id").count().write.parquet(f"{directory}/counts")
        spark.read.parquet(f"{directory}/counts").toArrow()
    gateway: Any = spark.sparkContext._gateway
    spark.stop()
    # The JVM exits when its standard input closes.
    gateway.proc.communicate()


if __name__ == "__main__":
    write_archive(sys.argv[1])
