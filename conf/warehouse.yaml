# A scheduled job on catalog tables: who will be diagnosed with chronic kidney disease within a year?
# After `claims-spark score -c warehouse.yaml --model kidney`, the list is the table main.kidney.current_scores.
source:
  path: main.raw.medical_claim
  layout: tuva
patients:
  path: main.raw.eligibility
  layout: tuva
output:
  path: /Volumes/main/claims/studies/kidney
  format: delta
  schema: main.kidney
prediction:
  targets: [{name: kidney, codes: ["585", N18]}]
  case_rule: {min_days: 2, days_apart: 30}
  forecast: {index_date: 2024-12-31, lookback_days: 365, gap_days: 30, horizon_days: 365, run_out_days: 90}
report: {title: Chronic kidney disease}
