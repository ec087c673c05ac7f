"""Code embeddings, comorbidity clusters and disease predictions from medical claims, on Apache Spark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from claims_spark.version import __version__ as __version__

if TYPE_CHECKING:
    from claims_spark.embedding.embeddings import Embeddings
    from claims_spark.errors import ClaimsError
    from claims_spark.outputs.results import Results
    from claims_spark.outputs.standalone_model import load_model
    from claims_spark.study import Study
    from claims_spark.synthetic.generator import synthetic_claims, synthetic_clinical_plan, synthetic_plan

__all__ = [
    "ClaimsError",
    "Embeddings",
    "Results",
    "Study",
    "load_model",
    "synthetic_claims",
    "synthetic_clinical_plan",
    "synthetic_plan",
]

# The names are imported lazily, because `--help` and every Spark worker import this module.
_MODULES_BY_NAME = {
    "ClaimsError": "errors",
    "Embeddings": "embedding.embeddings",
    "Results": "outputs.results",
    "Study": "study",
    "load_model": "outputs.standalone_model",
    "synthetic_claims": "synthetic.generator",
    "synthetic_clinical_plan": "synthetic.generator",
    "synthetic_plan": "synthetic.generator",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)
