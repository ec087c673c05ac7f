# The chronic conditions of the clinical plan. catalog.py explains the keys. The rates are plausible, not estimates.
# A condition may refer only to those above it.
obesity:
  {rate: 0.16, ages: [12, 85], visits: 0.4, risk: 0.1, diagnoses: E66.3*2 E66.9*5 E66.01*3, related: Z71.3 R63.5 R73.03}
smoking:
  {rate: 0.09, per_decade: 0.95, ages: [18, 85], visits: 0.3, risk: 0.15, diagnoses: F17.200 F17.210*2, related: Z71.6}
hypertension:
  {rate: 0.24, per_decade: 1.6, ages: [22, 120], risk_factors: {obesity: 2}, visits: 1.1, risk: 0.1, diagnoses: I10,
   related: Z79.899*3 R60.0 R42, services: {"93000": 0.1},
   drugs: {renin_angiotensin_blocker: 0.6, calcium_channel_blocker: 0.25, thiazide: 0.2}}
hyperlipidemia:
  {rate: 0.18, per_decade: 1.5, ages: [25, 120], risk_factors: {obesity: 1.5, hypertension: 1.6}, visits: 0.5,
   diagnoses: E78.5*5 E78.2*3 E78.00*2, related: Z79.899, drugs: {statin: 0.65}, labs: {ldl: [95, 185]}}
diabetes:
  {rate: 0.055, per_decade: 1.3, ages: [20, 120], risk_factors: {obesity: 2.8, hypertension: 1.8}, visits: 2.2, risk: 0.5,
   diagnoses: E11.9*6 E11.40 E11.65*3, related: Z79.84*3 R73.9 R80.9, services: {"92014": 0.4},
   drugs: {metformin: 0.8, sulfonylurea: 0.2, gliptin: 0.08, basal_insulin: 0.22, statin: 0.55},
   labs: {hba1c: [6.4, 11.5], glucose: [112, 270]}}
kidney_disease:
  {rate: 0.012, per_decade: 1.6, ages: [30, 120], risk_factors: {diabetes: 3.5, hypertension: 2.5}, visits: 1.8, risk: 0.55,
   diagnoses: N18.31*5 N18.32*3 N18.4*2, related: R80.9*2 D63.1 N25.81, services: {"76770": 0.1},
   drugs: {renin_angiotensin_blocker: 0.5}, labs: {egfr: [58, 20], creatinine: [1.2, 2.9]}}
kidney_failure:
  {rate: 0.03, requires: kidney_disease, replaces: kidney_disease, risk_factors: {diabetes: 2}, visits: 6, risk: 1.2,
   diagnoses: N18.6, related: Z99.2*4 D63.1 N25.81, services: {"90999": 150},
   labs: {egfr: [11, 5], creatinine: [5, 10], hemoglobin: [11.5, 9]}}
coronary_disease:
  {rate: 0.012, per_decade: 1.6, ages: [38, 120], visits: 1.4, risk: 0.4,
   risk_factors: {hypertension: 1.8, hyperlipidemia: 1.8, diabetes: 1.7, smoking: 2},
   diagnoses: I25.10*4 I25.119, related: Z79.82*2 Z95.5 I25.2, services: {"93000": 0.6, "78452": 0.12},
   drugs: {statin: 0.85, beta_blocker: 0.55, antiplatelet: 0.25}}
atrial_fibrillation:
  {rate: 0.007, per_decade: 2, ages: [40, 120], risk_factors: {hypertension: 1.7, coronary_disease: 1.7}, visits: 1.6,
   risk: 0.35, diagnoses: I48.0*4 I48.91*4 I48.20*2, related: Z79.01*3 R00.2, services: {"93000": 0.8},
   drugs: {anticoagulant: 0.75, beta_blocker: 0.6}}
heart_failure:
  {rate: 0.007, per_decade: 1.5, ages: [38, 120], visits: 3, risk: 0.8,
   risk_factors: {hypertension: 2.5, coronary_disease: 3, atrial_fibrillation: 2.5, diabetes: 1.7},
   diagnoses: I50.9*4 I50.32*3 I50.22*3, related: I11.0*3 I42.9 R60.0 R06.02, services: {"93306": 0.5},
   drugs: {loop_diuretic: 0.8, beta_blocker: 0.75, renin_angiotensin_blocker: 0.65, aldosterone_antagonist: 0.25},
   labs: {bnp: [120, 1400]}}
peripheral_artery_disease:
  {rate: 0.003, per_decade: 1.7, ages: [45, 120], risk_factors: {smoking: 3, diabetes: 2.5, coronary_disease: 2}, visits: 1,
   risk: 0.3, diagnoses: I73.9*3 I70.213, related: M79.605, services: {"93922": 0.4}, drugs: {statin: 0.7, antiplatelet: 0.4}}
copd:
  {rate: 0.02, per_decade: 1.6, ages: [42, 120], risk_factors: {smoking: 7}, visits: 2, risk: 0.6,
   diagnoses: J44.9*4 J43.9, related: R06.02*2 Z87.891 Z99.81 R09.02, services: {"94010": 0.4},
   drugs: {rescue_inhaler: 0.65, muscarinic_inhaler: 0.45, steroid_inhaler: 0.35}}
allergic_rhinitis:
  {rate: 0.08, per_decade: 0.95, visits: 0.7, diagnoses: J30.9*2 J30.1 J30.89, related: R09.81 H10.45,
   drugs: {leukotriene_antagonist: 0.15}}
asthma:
  {rate: 0.05, per_decade: 0.95, risk_factors: {allergic_rhinitis: 3}, visits: 1, risk: 0.15,
   diagnoses: J45.20*3 J45.909*4 J45.30 J45.40*2, related: R06.2 Z79.51, services: {"94010": 0.2},
   drugs: {rescue_inhaler: 0.6, steroid_inhaler: 0.25, leukotriene_antagonist: 0.25}}
sleep_apnea:
  {rate: 0.025, per_decade: 1.2, ages: [25, 120], risk_factors: {obesity: 4}, visits: 0.9, risk: 0.05, diagnoses: G47.33,
   related: R06.83 R53.83, services: {"95810": 0.1}}
hypothyroidism:
  {rate: 0.07, per_decade: 1.3, ages: [18, 120], female_ratio: 3, visits: 0.8, diagnoses: E03.9*4 E06.3, related: R53.83,
   drugs: {thyroid_hormone: 0.92}, labs: {tsh: [1.5, 12]}}
reflux:
  {rate: 0.09, per_decade: 1.25, ages: [18, 120], risk_factors: {obesity: 1.6}, visits: 0.6, diagnoses: K21.9*4 K21.00,
   related: R10.13 K44.9 R13.10, services: {"43239": 0.05}, drugs: {proton_pump_inhibitor: 0.65}}
depression:
  {rate: 0.1, ages: [13, 120], female_ratio: 1.8, visits: 1.5, risk: 0.2, diagnoses: F32.A*3 F32.9*2 F33.0 F33.1*3 F33.2,
   related: G47.00 R53.83, services: {"90834": 1.5}, drugs: {antidepressant: 0.7}}
anxiety:
  {rate: 0.08, per_decade: 0.95, ages: [10, 120], female_ratio: 1.8, risk_factors: {depression: 4}, visits: 1.1, risk: 0.05,
   diagnoses: F41.9*4 F41.1*5 F41.0, related: G47.00 R00.2, services: {"90834": 0.7}, drugs: {antidepressant: 0.45}}
adhd:
  {rate: 0.015, per_decade: 0.65, ages: [6, 60], female_ratio: 0.55, visits: 2.2, diagnoses: F90.0 F90.9 F90.2*2,
   drugs: {stimulant: 0.7}}
schizophrenia:
  {rate: 0.006, ages: [18, 120], risk_factors: {smoking: 2.5}, visits: 4, risk: 0.4, diagnoses: F20.9*2 F20.0 F25.9,
   related: Z79.899, drugs: {antipsychotic: 0.9}}
alcohol_use:
  {rate: 0.015, ages: [18, 85], female_ratio: 0.45, risk_factors: {smoking: 3, depression: 2}, visits: 0.8, risk: 0.45,
   diagnoses: F10.10 F10.20, related: K70.0 R74.01, labs: {alt: [30, 110]}}
cirrhosis:
  {rate: 0.002, per_decade: 1.2, ages: [35, 120], risk_factors: {alcohol_use: 20, obesity: 1.5}, visits: 3, risk: 0.9,
   diagnoses: K74.60, related: K76.6 R18.8 D69.6, services: {"76705": 1}, drugs: {aldosterone_antagonist: 0.5},
   labs: {albumin: [3.8, 2.4], alt: [35, 90]}}
osteoarthritis:
  {rate: 0.05, per_decade: 1.6, ages: [40, 120], female_ratio: 1.4, risk_factors: {obesity: 2}, visits: 1.1, risk: 0.05,
   diagnoses: M17.11 M17.0, related: M25.561*2 M19.90, services: {"20610": 0.3, "73562": 0.3, "97110": 0.6},
   drugs: {nsaid: 0.3}}
spondylosis:
  {rate: 0.05, per_decade: 1.3, ages: [28, 120], risk_factors: {obesity: 1.4}, visits: 1.3, risk: 0.05,
   diagnoses: M47.816*2 M54.16 M48.061, related: M54.50*3 G89.29, services: {"97110": 1, "72148": 0.1},
   drugs: {nsaid: 0.25, gabapentinoid: 0.3}}
rheumatoid_arthritis:
  {rate: 0.007, per_decade: 1.3, ages: [25, 120], female_ratio: 2.5, visits: 3, risk: 0.25, diagnoses: M06.9 M05.79,
   related: M25.50 Z79.899, drugs: {methotrexate: 0.65, tnf_blocker: 0.2}}
osteoporosis:
  {rate: 0.012, per_decade: 1.9, ages: [52, 120], female_ratio: 7, visits: 0.6, risk: 0.05, diagnoses: M81.0,
   related: E55.9, services: {"77080": 0.35}, drugs: {bisphosphonate: 0.5}}
gout:
  {rate: 0.01, per_decade: 1.3, ages: [30, 120], female_ratio: 0.3, risk_factors: {kidney_disease: 3, obesity: 1.8},
   visits: 0.7, diagnoses: M10.9, related: M79.671, drugs: {allopurinol: 0.65}, labs: {uric_acid: [6, 10.5]}}
migraine:
  {rate: 0.035, per_decade: 0.9, ages: [13, 75], female_ratio: 3, visits: 1, diagnoses: G43.909*2 G43.009 G43.109,
   related: R51.9 R11.0, drugs: {triptan: 0.4}}
epilepsy:
  {rate: 0.008, visits: 1.8, risk: 0.3, diagnoses: G40.909, services: {"95816": 0.2}, drugs: {antiepileptic: 0.9}}
dementia:
  {rate: 0.003, per_decade: 3, ages: [65, 120], visits: 2, risk: 0.55, diagnoses: F03.90*3 G30.9*2, related: R41.3 Z91.81,
   drugs: {cholinesterase_inhibitor: 0.5}}
anemia:
  {rate: 0.022, per_decade: 1.15, ages: [14, 120], female_ratio: 2.5, risk_factors: {kidney_disease: 3, heart_failure: 2},
   visits: 0.9, risk: 0.2, diagnoses: D64.9 D50.9, related: R53.83, labs: {hemoglobin: [11.8, 8.5]}}
glaucoma:
  {rate: 0.012, per_decade: 1.8, ages: [45, 120], visits: 1, diagnoses: H40.1131*2 H40.1132, related: H25.13,
   services: {"92014": 1}, drugs: {prostaglandin_drops: 0.8}}
prostatic_hyperplasia:
  {rate: 0.05, per_decade: 1.9, ages: [48, 120], sex: M, visits: 0.8, diagnoses: N40.0 N40.1, related: R35.1 R35.0,
   drugs: {alpha_blocker: 0.6}, labs: {psa: [1.5, 5]}}
prostate_cancer:
  {rate: 0.008, per_decade: 2, ages: [50, 120], sex: M, visits: 2.5, risk: 0.15, diagnoses: C61, related: R97.20,
   labs: {psa: [4, 25]}}
breast_cancer:
  {rate: 0.014, per_decade: 1.5, ages: [35, 120], sex: F, visits: 3, risk: 0.2, diagnoses: C50.911 C50.912 C50.411,
   related: Z17.0*2 Z79.811, services: {"96413": 1}, drugs: {aromatase_inhibitor: 0.6}}
lung_cancer:
  {rate: 0.0008, per_decade: 1.7, ages: [48, 120], risk_factors: {smoking: 6, copd: 3}, visits: 7, risk: 1.1,
   diagnoses: C34.90 C34.11, related: R91.8 R63.4, services: {"96413": 7, "71260": 3}}
