"""The options that several commands share."""

from datetime import datetime
from typing import Annotated

from typer import Option

ConfigOption = Annotated[str, Option("--config", "-c", metavar="CONF", help="The study's YAML file.")]
OutputOverride = Annotated[str | None, Option("--output", metavar="DIR", help="Replaces output.path.")]
OutputOption = Annotated[str, Option("--output", metavar="DIR", help="The output folder of a run.")]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Replaces a config key. May be repeated.")
]
ModelOption = Annotated[
    str, Option("--model", metavar="TARGET|DIR", help="A target, for its recommended model, or a model's directory.")
]
AsOfOption = Annotated[
    datetime | None, Option(formats=["%Y-%m-%d"], help="Use the claims up to this day; a forecast's index date.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]
VerboseFlag = Annotated[
    bool, Option("--verbose", help="Show Spark's own log and errors, which may quote patient data.")
]
