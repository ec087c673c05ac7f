"""Environment variables that identify how this process was started, and set-up advice."""

SPARK_SUBMIT = "PYSPARK_GATEWAY_PORT"
SPARK_CONNECT = "SPARK_REMOTE"
MANAGED_SESSIONS = (SPARK_CONNECT, "DATABRICKS_RUNTIME_VERSION")
DELTA_HELP = (
    "Delta Lake's jars are missing or do not match this Spark. Install the `delta` extra and allow access to Maven, "
    "or set CLAIMS_SPARK_JARS to a folder of the jars; on a session of your own, add them and Delta's two settings "
    "(docs/delta.md)"
)
