# What the report says of each kind of model, and of the terms that it cannot do without.
models:
  blend: A weighted average of the supervised autoencoder and the boosted trees.
  eesae: A neural network that learns to summarise a patient's record and to predict the outcome at the same time.
  ae_mlp: A neural network that first learns to summarise records, and only then to predict from the summary.
  xgboost: Many small decision trees, each of which corrects the errors of those before it.
  logistic: A weighted sum of the inputs.
  naive_bayes: Adds up the evidence of each input as if the inputs were unrelated.
  age_sex: The rate among patients of the same sex and five-year age band.
  charlson: A standard score that adds up weights for serious chronic conditions.
  elixhauser: A standard score of comorbidity that covers more conditions than Charlson's.
  prior_cost: Ranks patients by what their care cost in the history period.
  lace: A standard index of the risk of readmission, from the length of stay, its urgency, comorbidity and emergency visits.
  hcc: Medicare's risk score, which adds up weights for age, sex and categories of conditions.
families:
  diagnoses: Diagnoses
  procedures: Procedures
  drugs: Drugs
  labs: Lab tests and results
  other_codes: Other codes and groupings
  demographics: Age and sex
  risk_scores: Comorbidity and risk scores
  utilization: Visits and stays
  cost: Past cost
  coverage: Length of enrolment
  index_event: The index event
  custom: The study's own columns
prediction:
  Case: A patient who has the outcome, once or more often. Cases count people, and not their admissions or visits.
  Member-date: One member on one index date. A member who is eligible on three dates counts three times.
  Horizon: The days after the index date that a forecast covers.
  Decile: A tenth of the test set, by the forecast. Decile 1 has the lowest forecasts, and decile 10 the highest.
  Predicted ÷ actual: The predicted total over the true one. 1 is right, and 0.9 is 10% too low.
  Baseline: A simple way to rank patients, of the kind in use today. A model is worth having only if it does better.
  Index date: The day on which a forecast is made. Only claims of the history period, which ends on that day, are inputs.
  Test patients: Patients who were kept out of a model's training, and on whom it is measured.
  95% interval: The range in which the figure would probably lie with other patients of the same kind.
  ROC-AUC: The chance that a case is ranked above a non-case. Guessing gives 0.5, and a perfect ranking 1.
  Average precision: The share of flagged patients who are cases, averaged over all cut-offs. Guessing gives the share of all patients who are cases.
  Calibration slope: 1 if predicted risks are as spread out as they should be, and under 1 if they are too extreme.
  Brier score: The mean squared error of the predicted risks. Lower is better.
  R²: The share of the differences in cost between patients that the forecast explains. The average alone gives 0.
codes:
  Similarity: The cosine of two codes' vectors. It is near 1 if they occur with the same other codes.
  Cohesion: The mean similarity of a cluster's codes to its centre. Near 1 is tight.
  Stability: How far a cluster's members stay together when the clustering starts afresh. 1 is completely.
  Relative risk: How many times as common the rarer code is among patients with the commoner code as among the others.
  t-SNE, PCA and LDA: Three ways to flatten the vectors onto a page. The map uses t-SNE, which keeps neighbours close and distorts long distances.
objectives:
  pmi: how much more often two codes occur together than chance would give (pointwise mutual information)
  glove: how often two codes occur together (GloVe)
windows:
  closest: in the same patient, with more weight the closer they are in time
  sequence: within a few visits of each other
  days: within a set number of days of each other
  patient: in the same patient
