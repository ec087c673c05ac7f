"""The Jinja environment. It escapes all strings, and JSON data cannot close its tag or its single-quoted attribute."""

import base64
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from claims_spark.privacy.cell_suppression import round_count, round_significant
from claims_spark.report import formatting, redaction
from claims_spark.terminology.systems.registry import get_code_system

# The templates call these by their function names.
_FILTERS = (
    *(redaction.format_count, redaction.format_count_difference, redaction.format_case_fraction),
    *(formatting.format_number, formatting.format_estimate, formatting.format_percent, formatting.format_amount),
    *(formatting.format_month, formatting.format_date, formatting.format_list, formatting.format_name),
    *(formatting.format_months, formatting.format_dimension, round_count, round_significant, asdict),
)


def read_yaml_resource(name: str) -> Any:
    return yaml.safe_load(files(__package__).joinpath(name).read_text("utf-8"))


def create_environment() -> Environment:
    loader = PackageLoader(__package__)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {function.__name__: function for function in _FILTERS}
    environment.filters |= {
        "format_system": lambda name: get_code_system(name).display_name,
        "to_data_uri": lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}",
    }
    return environment
