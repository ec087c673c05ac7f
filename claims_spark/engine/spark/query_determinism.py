"""Conservative checks that an input's SQL returns the same rows while its files and tables are unchanged."""

import re
from collections.abc import Callable, Iterable

from claims_spark.config.sources import InputConfig, SourceConfig

_NONDETERMINISTIC = re.compile(
    r"\b(current_(date|time|timestamp)|localtimestamp)\b"
    r"|\b(now|curdate|getdate|rand|randn|random|randstr|uniform|uuid|shuffle)\s*\("
    r"|\bunix_timestamp\s*\(\s*\)"
    r"""|['"](now|today|yesterday|tomorrow)['"]""",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|r'[^']*'|(['"])(?:\\.|[^\\])*?\1|\{.*?\}|(?:`[^`]*`|[\w.])+|\S""", re.DOTALL)
_AFTER_FROM_CLAUSE = ("select", "with", "where", "group", "order", "window")


def is_nondeterministic(spec: InputConfig) -> bool:
    """Return True if any SQL in `spec` reads the clock or generates random numbers."""
    reversal = spec.reversal_sql if isinstance(spec, SourceConfig) else None
    expressions = (spec.query, spec.filter, reversal, *spec.derive.values())
    return any(_NONDETERMINISTIC.search(sql or "") for sql in expressions)


def reads_only_declared_tables(query: str, names: Iterable[str], table_exists: Callable[[str], bool]) -> bool:
    """Return True if every relation in `query` is a `{name}`, a subquery or a common table expression (CTE).

    Anything else after FROM or JOIN, even a table function or `extract(year FROM day)`, counts as an undeclared table.
    """
    tokens = [match[0] for match in _TOKEN.finditer(query.lower()) if not match[0].startswith(("--", "/*"))]
    # A CTE may read the catalog table that it shadows.
    ctes = {name for name in re.findall(r"(\w+)\s+as\s*\(", query.lower()) if not table_exists(f"`{name}`")}
    allowed = {"(", "select", "with", *ctes, *(f"{{{name}}}".lower() for name in names)}
    in_from_clause = [False]  # One entry for each level of parentheses.
    expects_relation = False
    for token in tokens:
        if token == "table" or (expects_relation and token not in allowed):
            return False
        if token == "(":
            in_from_clause.append(expects_relation)
        elif token == ")" and len(in_from_clause) > 1:
            in_from_clause.pop()
        elif token in ("from", "join", *_AFTER_FROM_CLAUSE):
            in_from_clause[-1] = token not in _AFTER_FROM_CLAUSE
        expects_relation = in_from_clause[-1] and token in ("from", "join", ",", "(")
    return True
