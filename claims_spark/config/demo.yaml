# What `claims-spark demo` runs. To run it yourself, first make its files:
#   claims-spark synth --patients 8000 --to synthetic-claims.parquet --members synthetic-members.parquet \
#     --pharmacy synthetic-pharmacy.parquet --labs synthetic-labs.parquet
source:
  - name: claims
    path: synthetic-claims.parquet
    patient: patient_id
    date: date
    discharge: discharge_date
    diagnoses: [dx*]
    system: icd10cm
    procedures: [icd_procedure]
    other_codes: {hcpcs: [hcpcs]}
    claim: claim_id
    amount: paid
    setting: setting
  - name: pharmacy
    path: synthetic-pharmacy.parquet
    patient: patient_id
    date: fill_date
    other_codes: {ndc: [ndc]}
    days_supply: days_supply
    claim: claim_id
    amount: paid
  - name: labs
    path: synthetic-labs.parquet
    patient: patient_id
    date: collection_date
    other_codes: {loinc: [loinc]}
    value: result
    unit: unit
shared_patient_ids: true
patients:
  path: synthetic-members.parquet
  patient: patient_id
  birth_date: birth_date
  sex: sex
  death_date: death_date
  coverage_start: coverage_start
  coverage_end: coverage_end
  attributes: [line_of_business, region, risk_score]
output: {path: demo-output}
# The demo is over before Java's optimising compiler has repaid the core that it takes.
spark: {spark.driver.extraJavaOptions: "-XX:+UseParallelGC -XX:TieredStopAtLevel=1"}
prediction:
  forecast:
    index_date: [2022-12-31, 2023-12-31, 2024-12-31]
    horizon_days: [90, 365]
  targets:
    - {name: admission, setting: inpatient, unplanned: true}
    - {name: cost, cost: total}
  scores: [risk_score]
  subgroups: [line_of_business]
  network: {ensemble: 1}
report:
  title: claims-spark demo
  note: These claims are synthetic. The codes are real, but nothing here is a medical finding.
  highlight: [E11.9, I50.9, J44.9]
