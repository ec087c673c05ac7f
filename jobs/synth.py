"""spark-submit jobs/synth.py --patients N --to PATH [--members PATH] [--icd-change]"""

import sys

from claims_spark.cli import main

if __name__ == "__main__":
    main(["synth", *sys.argv[1:], "--spark"])
