"""The command line."""

import gc
import json
import sys
import traceback
from collections.abc import Sequence

from claims_spark.cli.commands import app
from claims_spark.errors import ClaimsError

# At the default threshold, the garbage collector repeatedly scans the libraries' objects during their import.
_GC_THRESHOLD = 100_000


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and return on success: a Databricks wheel task treats any `SystemExit` as a failure."""
    gc.set_threshold(_GC_THRESHOLD)
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        app(arguments, prog_name="claims-spark")
    except SystemExit as exit_request:
        if exit_request.code:
            raise
    except ClaimsError as error:
        if "--verbose" in arguments and error.__cause__:
            traceback.print_exception(error.__cause__)
        if "--json" in arguments:
            print(json.dumps({"status": "failed", "exit_code": error.exit_code, "error": str(error), **error.details}))
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(error.exit_code) from None
