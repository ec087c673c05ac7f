"""The pydantic models of a study's config, which is validated before any work starts."""
