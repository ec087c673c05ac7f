"""The view models of the report's sections."""
