"""Rendering of the HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import yaml

from claims_spark.config.root import Config
from claims_spark.report import GENERATOR_MARKER, redaction
from claims_spark.report.charts import encode_chart_library
from claims_spark.report.sections.changes import Change
from claims_spark.report.sections.costs import CostSection
from claims_spark.report.sections.explorer import CodeSection
from claims_spark.report.sections.sources import describe_sources
from claims_spark.report.sections.targets import TargetSection
from claims_spark.report.templating import create_environment, read_yaml_resource


@dataclass(frozen=True)
class ReportPage:
    """The template context. `summaries` has the summary of each stage that ran, by stage name.

    `skipped` has the headings of the targets that were too small to train. `gaps` has the first and the last
    month of each period without claims.
    """

    config: Config
    summaries: Mapping[str, object]
    versions: Mapping[str, str]
    events_digest: str
    targets: Sequence[TargetSection]
    skipped: Sequence[str] = ()
    codes: CodeSection | None = None
    costs: CostSection | None = None
    changes: Sequence[Change] = ()
    gaps: Sequence[tuple[date, date]] = ()

    def render(self) -> str:
        redacted_config = redaction.dump_redacted_config(self.config)
        template = create_environment().get_template("report.html")
        return template.render(
            vars(self),
            ingest=self.summaries["ingest"],
            source=describe_sources(self.config),
            config_yaml=yaml.safe_dump(redacted_config, sort_keys=False, default_flow_style=None, allow_unicode=True),
            methods={name: method for target in self.targets for name, method in target.methods.items()}.values(),
            glossary=read_yaml_resource("glossary.yaml"),
            search_words=read_yaml_resource("search_words.yaml"),
            is_validation=any(target.validation for target in self.targets),
            chart_library=encode_chart_library() if self.targets else None,
            generator=GENERATOR_MARKER,
        )
