"""The interface for distributed work, with a Spark adapter and an embedded one."""
