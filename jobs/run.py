"""spark-submit jobs/run.py [STAGE...] -c CONF [--output DIR] [--set KEY=VALUE]..."""

import sys

from claims_spark.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:], "--set", "engine=spark"])
