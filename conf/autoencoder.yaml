# The end-to-end supervised autoencoder for gastric cancer on Korean NHIS claims, with the paper's three rivals.
# For the paper's own data, use `source: {path: ..., layout: nhis}`. To make claims of its size:
#   claims-spark synth --patients 1000000 --system icd10cm --codes 910 --to claims-icd10
source: {path: claims-icd10, patient: patient_id, diagnoses: [dx*]}
output: {path: out/autoencoder}
embedding: {enabled: false}
prediction:
  targets: [C16]
  models: [eesae, ae_mlp, xgboost, naive_bayes]
  min_codes: 6
  min_patients: 50
  full_codes: false
  demographics: false
  network:
    # From the paper.
    bottleneck: 20
    activation: selu
    dropout: 0.5
    class_weights: true
    reconstruction_weight: 0.8
    shortcut: false
    ensemble: 1
    # Left open by the paper.
    hidden: [256, 64]
    decoder: [64, 256]
    l1: 0.2
    batch_size: 1024
report: {title: Supervised autoencoder}
