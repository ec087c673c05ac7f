"""Loading of a validated config from YAML and `--set` overrides."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from claims_spark.config.root import Config
from claims_spark.errors import ConfigError

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]


class _StringLoader(yaml.SafeLoader):
    """A YAML loader that keeps every scalar but null as a string, so that 042 and 250.00 remain codes."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.MarkedYAMLError(problem=f"{key} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def _parse_yaml(content: str | bytes, source_name: str) -> Any:
    try:
        return yaml.load(content, _StringLoader)
    except yaml.YAMLError as error:
        detail = " ".join(str(error).split())
        hint = "; put a value that starts with % or * in quotes" if re.search(r"'[%*]'|alias", detail) else ""
        raise ConfigError(f"{source_name} is not valid YAML: {detail}{hint}") from None


def _set_value(values: Any, key: str, value: Any) -> None:
    # Spark's own keys contain dots.
    *parents, last = key.split(".", 1) if key.startswith("spark.") else key.split(".")
    try:
        for component in parents:
            subscript = _to_subscript(values, component)
            if isinstance(values, dict) and values.get(subscript) is None:
                values[subscript] = {}
            values = values[subscript]
            if component in ("source", "patients") and isinstance(values, list) and len(values) == 1:
                values = values if key.split(".")[1].isdigit() else values[0]
        values[_to_subscript(values, last)] = value
    except (ValueError, IndexError, TypeError):
        raise ConfigError(f"cannot set {key}: a list takes a position, as in source.0.path") from None


def _to_subscript(values: Any, component: str) -> Any:
    return int(component) if isinstance(values, list) else component


def _format_validation_error(error: ValidationError, values: Mapping[str, Any]) -> str:
    detail = error.errors()[0]
    path = list(detail["loc"])
    if path[1:2] == [0] and not isinstance(values.get(str(path[0])), list):
        del path[1]
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "missing":
        message = "this key is required"
    elif detail["type"] != "value_error" and not isinstance(detail["input"], dict | list):
        message += f", not {detail['input']!r}"
    return f"{'.'.join(map(str, path)) or 'config'}: {message}"


def load_config(config: ConfigLike, overrides: Sequence[str] = (), output: str | None = None) -> Config:
    """Validate a YAML file or a mapping, after applying the `KEY=VALUE` `overrides` and the `output` path."""
    if isinstance(config, Config):
        values = config.model_dump(exclude_unset=True, by_alias=True)
    elif isinstance(config, Mapping):
        values = copy.deepcopy(dict(config))
    else:
        try:
            with open(config, "rb") as file:
                values = _parse_yaml(file.read(), os.fspath(config))
        except OSError as error:
            raise ConfigError(f"cannot read the config {config}: {error.strerror}") from None
        if not isinstance(values, dict):
            raise ConfigError(f"{config} is not a YAML mapping; `claims-spark init` writes a first config")
    for override in overrides:
        key, equals, raw_value = override.partition("=")
        if not equals:
            raise ConfigError(f"--set {override}: write KEY=VALUE, as in embedding.dimensions=50")
        # The shell strips the quotes from a date format, and an unquoted YAML scalar cannot start with %.
        value = raw_value if raw_value.startswith("%") else _parse_yaml(raw_value, f"--set {key}")
        _set_value(values, key.strip(), value)
    if output is not None:
        _set_value(values, "output.path", output)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise ConfigError(_format_validation_error(error, values)) from None
