# Kartchner, Christensen, Humpherys and Wade, "Code2Vec: Embedding and Clustering Medical Diagnosis Data" (2017).
# Point `source` at your claims, or make some of the paper's size:
#   claims-spark synth --patients 90000 --to claims-icd9
source: {path: claims-icd9, patient: patient_id, date: date, diagnoses: [dx*], system: icd9cm}
output: {path: out/code2vec}
cooccurrence: {window: sequence, width: 15, min_count: 5, self_pairs: true}
embedding: {objective: glove, dimensions: 25, x_max: 100, alpha: 0.75}
clustering: {init: ccs}  # the paper's other start is {init: kmeans++, k: 259}
episodes: {by: cluster}
report: {title: Code2Vec, highlight: ["585.6", "250.00", "428.0", "486"]}
