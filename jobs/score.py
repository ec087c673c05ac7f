"""spark-submit jobs/score.py -c CONF --model TARGET|DIR [--output DIR] [--as-of DATE]"""

import sys

from claims_spark.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:], "--set", "engine=spark"])
