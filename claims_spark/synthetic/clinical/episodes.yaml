# The acute illnesses, operations and check-ups of the clinical plan. catalog.py explains the keys.
adult_checkup:
  {rate: 0.36, per_decade: 1.1, ages: [18, 120], min_interval_days: 200, diagnoses: Z00.00, related: Z13.220 Z13.1 Z23,
   tests: {glucose: 0.4, ldl: 0.35, creatinine: 0.25, hemoglobin: 0.25, hba1c: 0.2, tsh: 0.1}}
child_checkup: {rate: 0.9, ages: [0, 17], min_interval_days: 200, diagnoses: Z00.129, related: Z23}
mammogram:
  {rate: 0.4, sex: F, ages: [40, 75], min_interval_days: 300, diagnoses: Z12.31, settings: {outpatient: 1}, hcpcs: "77067"}
colonoscopy:
  {rate: 0.07, ages: [45, 75], min_interval_days: 1000, diagnoses: Z12.11, related: K63.5 K57.30 K64.8,
   settings: {outpatient: 1}, hcpcs: "45378"}

# Minor illnesses and injuries
respiratory_infection:
  {rate: 0.2, per_decade: 0.85, diagnoses: J06.9*5 J02.9*2 J20.9*2 U07.1*2 J10.1, related: R05.9*2 R50.9,
   settings: {office: 0.94, emergency: 0.06}}
sinusitis: {rate: 0.06, diagnoses: J01.90*2 J01.00, related: R09.81, drugs: {penicillin: 0.75}}
otitis: {rate: 0.25, ages: [0, 10], diagnoses: H66.91 H66.92, related: R50.9, drugs: {penicillin: 0.85}}
cystitis:
  {rate: 0.05, per_decade: 1.15, ages: [14, 120], female_ratio: 6, diagnoses: N39.0*3 N30.00, related: R30.0 R35.0,
   settings: {office: 0.85, emergency: 0.15}, drugs: {cephalosporin: 0.9}}
gastroenteritis:
  {rate: 0.03, per_decade: 0.9, diagnoses: K52.9*2 A08.4, related: R11.2 R19.7 E86.0, settings: {office: 0.65, emergency: 0.35}}
dermatitis: {rate: 0.06, diagnoses: L30.9*3 L25.9 L20.9 L50.9, related: R21 L29.9}
back_strain:
  {rate: 0.06, ages: [18, 120], diagnoses: M54.50*3 S39.012A M54.2, related: M62.830,
   settings: {office: 0.88, emergency: 0.12}, services: {"97110": 0.3}}
ankle_sprain:
  {rate: 0.015, per_decade: 0.8, ages: [6, 120], diagnoses: S93.401A, related: M25.571 X50.1XXA,
   settings: {office: 0.55, emergency: 0.45}, services: {"73610": 0.7}}
laceration: {rate: 0.015, ages: [4, 120], diagnoses: S61.411A S01.81XA, settings: {emergency: 0.7, office: 0.3}}
abdominal_pain:
  {rate: 0.05, acute: true, ages: [5, 120], diagnoses: R10.9*2 R10.84 R10.31, related: R11.0 K59.00,
   settings: {office: 0.55, emergency: 0.45}, services: {"74177": 0.25}}
chest_pain:
  {rate: 0.035, acute: true, ages: [20, 120], diagnoses: R07.9 R07.89, related: R06.02,
   settings: {office: 0.35, emergency: 0.65}, services: {"93000": 0.8}}
malaise:
  {rate: 0.12, acute: true, ages: [18, 120], diagnoses: R53.1*2 R53.83 R42*2 R06.02*2, related: R26.81 R11.0,
   settings: {office: 0.85, emergency: 0.15}}

# Unplanned admissions
pneumonia:
  {rate: 0.007, acute: true, per_decade: 1.1, risk_factors: {copd: 3, lung_cancer: 2}, diagnoses: J18.9*4 J15.9,
   related: J96.01 R09.02 R05.9, settings: {inpatient: 0.45, emergency: 0.2, office: 0.35}, nights: 4,
   services: {"71046": 0.8}, drugs: {macrolide: 0.7}}
sepsis:
  {rate: 0.004, acute: true, per_decade: 1.1, ages: [18, 120], diagnoses: A41.9*3 A41.51, related: N39.0*2 N17.9 R65.20,
   settings: {inpatient: 1}, nights: 6, price: 1.6, procedure: 02HV33Z, procedure_fraction: 0.25}
cellulitis:
  {rate: 0.007, acute: true, risk_factors: {diabetes: 2, obesity: 1.5}, diagnoses: L03.115 L03.116,
   settings: {inpatient: 0.15, emergency: 0.3, office: 0.55}, drugs: {cephalosporin: 0.9}}
decompensated_heart_failure:
  {rate: 0.06, acute: true, requires: heart_failure, diagnoses: I11.0*2 I50.23 I50.33, related: J96.01 N17.9 R06.02,
   settings: {inpatient: 0.75, emergency: 0.25}, nights: 5}
copd_exacerbation:
  {rate: 0.07, acute: true, requires: copd, diagnoses: J44.1, related: J96.21 R06.02, nights: 4,
   settings: {inpatient: 0.35, emergency: 0.3, office: 0.35}, drugs: {oral_steroid: 0.9, macrolide: 0.5}}
asthma_exacerbation:
  {rate: 0.12, acute: true, requires: asthma, diagnoses: J45.901, related: R06.2, nights: 2, price: 0.6,
   settings: {inpatient: 0.08, emergency: 0.42, office: 0.5}, drugs: {oral_steroid: 0.9}}
hyperglycemia:
  {rate: 0.016, acute: true, requires: diabetes, diagnoses: E11.65*3 E11.10 E11.00, related: E86.0,
   settings: {inpatient: 0.5, emergency: 0.5}, price: 0.8}
kidney_injury:
  {rate: 0.018, acute: true, requires: kidney_disease, diagnoses: N17.9, related: E86.0 E87.5, settings: {inpatient: 1}, nights: 4}
fluid_overload:
  {rate: 0.04, acute: true, requires: kidney_failure, diagnoses: E87.70 E87.5, related: Z99.2,
   settings: {inpatient: 0.7, emergency: 0.3}, procedure: 5A1D70Z}
heart_attack:
  {rate: 0.012, acute: true, requires: coronary_disease, diagnoses: I21.4*3 I21.19, related: I25.10,
   settings: {inpatient: 1}, price: 2, procedure: 027034Z, procedure_fraction: 0.55}
rapid_atrial_fibrillation:
  {rate: 0.02, acute: true, requires: atrial_fibrillation, diagnoses: I48.91, related: R00.2,
   settings: {inpatient: 0.5, emergency: 0.5}}
stroke:
  {rate: 0.0007, acute: true, per_decade: 1.3, ages: [35, 120], risk_factors: {hypertension: 2, atrial_fibrillation: 2},
   diagnoses: I63.9, related: R47.01 G81.91, settings: {inpatient: 1}, nights: 5, price: 1.5}
gastrointestinal_bleeding:
  {rate: 0.001, acute: true, ages: [30, 120], risk_factors: {cirrhosis: 6, atrial_fibrillation: 2}, diagnoses: K92.2 K92.1,
   related: D62, settings: {inpatient: 1}, procedure: 30233N1, procedure_fraction: 0.5}
hip_fracture:
  {rate: 0.0004, per_decade: 2.3, ages: [60, 120], risk_factors: {osteoporosis: 3, dementia: 2}, min_interval_days: 1500,
   diagnoses: S72.001A, related: W19.XXXA, settings: {inpatient: 1}, nights: 5, price: 1.8, procedure: 0QS604Z}
seizure:
  {rate: 0.1, acute: true, requires: epilepsy, diagnoses: R56.9 G40.901, settings: {inpatient: 0.25, emergency: 0.75}}
psychosis:
  {rate: 0.1, acute: true, requires: schizophrenia, diagnoses: F20.9, related: R45.851,
   settings: {inpatient: 0.55, emergency: 0.45}, nights: 8, price: 0.8}
alcohol_withdrawal:
  {rate: 0.03, acute: true, requires: alcohol_use, diagnoses: F10.239, settings: {inpatient: 0.5, emergency: 0.5}, price: 0.7}
appendicitis:
  {rate: 0.001, per_decade: 0.85, ages: [5, 120], min_interval_days: 1500, diagnoses: K35.80, related: R10.31,
   settings: {inpatient: 1}, nights: 2, procedure: 0DTJ4ZZ}

# Planned surgery and maternity
knee_replacement:
  {rate: 0.05, requires: osteoarthritis, ages: [50, 85], min_interval_days: 1500, diagnoses: M17.11,
   settings: {inpatient: 1}, nights: 2, price: 2.2, procedure: 0SRC0J9,
   preparation: {days: 40, visits: 2, diagnoses: Z01.818 M17.11}}
spinal_fusion:
  {rate: 0.02, requires: spondylosis, ages: [35, 80], min_interval_days: 1500, diagnoses: M48.061,
   settings: {inpatient: 1}, price: 3.5, procedure: 0SG00AJ, preparation: {days: 40, visits: 2, diagnoses: Z01.818 M48.061}}
coronary_bypass:
  {rate: 0.015, requires: coronary_disease, ages: [45, 82], min_interval_days: 1500, diagnoses: I25.10,
   settings: {inpatient: 1}, nights: 7, price: 4, procedure: 02100Z9,
   preparation: {days: 30, visits: 2, diagnoses: Z01.810 I25.10}}
cataract_surgery:
  {rate: 0.008, per_decade: 1.9, ages: [55, 120], min_interval_days: 1500, diagnoses: H25.11 H25.12,
   settings: {outpatient: 1}, hcpcs: "66984", preparation: {days: 60, visits: 1, diagnoses: H25.13}}
childbirth:
  {rate: 0.07, sex: F, ages: [19, 41], min_interval_days: 500, diagnoses: O80*3 O70.0 O70.1 O48.0, related: Z37.0,
   settings: {inpatient: 1}, nights: 2, procedure: 10E0XZZ, follow_up: Z39.2,
   preparation: {days: 220, visits: 9, diagnoses: Z34.90*2 Z34.80 Z36.9}}
