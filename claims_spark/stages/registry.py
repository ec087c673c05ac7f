"""The registry of stages."""

from claims_spark.pipeline.stage import AnyStage
from claims_spark.stages.cluster import CLUSTER
from claims_spark.stages.cohort import COHORT
from claims_spark.stages.comorbidity import COMORBIDITY
from claims_spark.stages.cooccurrence import COOCCURRENCE
from claims_spark.stages.embed import EMBED
from claims_spark.stages.episodes import EPISODES
from claims_spark.stages.evaluate import EVALUATE
from claims_spark.stages.ingest import INGEST
from claims_spark.stages.patient_vectors import PATIENT_VECTORS
from claims_spark.stages.recommend import RECOMMEND
from claims_spark.stages.report import REPORT
from claims_spark.stages.train import TRAIN

#: In topological order. The cohort comes early, so that an invalid target fails before the slow stages.
STAGES: list[AnyStage] = [
    INGEST,
    COHORT,
    COOCCURRENCE,
    EMBED,
    CLUSTER,
    COMORBIDITY,
    EPISODES,
    PATIENT_VECTORS,
    TRAIN,
    EVALUATE,
    RECOMMEND,
    REPORT,
]
