# The lab tests, drugs and billed services of the clinical plan. catalog.py explains the keys.
tests:
  hba1c: {loinc: 4548-4, unit: "%", normal: [4.9, 5.7], decimals: 1, noise: 0.03}
  glucose: {loinc: 2345-7, unit: mg/dL, normal: [78, 102], noise: 0.08}
  ldl: {loinc: 13457-7, unit: mg/dL, normal: [70, 130], noise: 0.1}
  creatinine: {loinc: 2160-0, unit: mg/dL, normal: [0.65, 1.1], decimals: 2}
  egfr: {loinc: 98979-8, unit: mL/min/1.73m2, normal: [115, 70]}
  hemoglobin: {loinc: 718-7, unit: g/dL, normal: [12.8, 15.8], decimals: 1, noise: 0.03}
  tsh: {loinc: 3016-3, unit: mIU/L, normal: [0.7, 3.5], decimals: 2, noise: 0.2}
  bnp: {loinc: 30934-4, unit: pg/mL, normal: [10, 70], noise: 0.25}
  alt: {loinc: 1742-6, unit: U/L, normal: [12, 38], noise: 0.15}
  albumin: {loinc: 1751-7, unit: g/dL, normal: [3.9, 4.8], decimals: 1, noise: 0.03}
  uric_acid: {loinc: 3084-1, unit: mg/dL, normal: [3.5, 6.5], decimals: 1}
  psa: {loinc: 2857-1, unit: ng/mL, normal: [0.4, 2.5], decimals: 1, noise: 0.15}
drugs:
  renin_angiotensin_blocker: {price: 8, ingredients: [lisinopril, losartan]}
  calcium_channel_blocker: {price: 7, ingredients: [amlodipine]}
  thiazide: {price: 6, ingredients: [hydrochlorothiazide], contraindications: [kidney_failure]}
  statin: {price: 12, ingredients: [atorvastatin, rosuvastatin, simvastatin]}
  metformin: {price: 8, ingredients: [metformin], contraindications: [kidney_disease, kidney_failure]}
  sulfonylurea: {price: 8, ingredients: [glipizide, glimepiride]}
  gliptin: {price: 480, ingredients: [sitagliptin]}
  basal_insulin: {price: 340, ingredients: [insulin glargine]}
  beta_blocker: {price: 11, ingredients: [metoprolol, carvedilol]}
  antiplatelet: {price: 11, ingredients: [clopidogrel]}
  anticoagulant: {price: 480, ingredients: [apixaban, rivaroxaban]}
  loop_diuretic: {price: 6, ingredients: [furosemide]}
  aldosterone_antagonist: {price: 11, ingredients: [spironolactone], contraindications: [kidney_failure]}
  rescue_inhaler: {price: 40, ingredients: [albuterol]}
  muscarinic_inhaler: {price: 430, ingredients: [tiotropium]}
  steroid_inhaler: {price: 290, ingredients: [budesonide;formoterol, fluticasone;salmeterol]}
  leukotriene_antagonist: {price: 12, ingredients: [montelukast]}
  thyroid_hormone: {price: 13, ingredients: [levothyroxine]}
  proton_pump_inhibitor: {price: 11, ingredients: [omeprazole, pantoprazole]}
  antidepressant: {price: 12, ingredients: [sertraline, escitalopram, fluoxetine]}
  stimulant: {price: 90, ingredients: [methylphenidate], days_supply: 30}
  antipsychotic: {price: 45, ingredients: [risperidone, olanzapine, aripiprazole]}
  nsaid: {price: 9, ingredients: [meloxicam, naproxen], contraindications: [kidney_disease, kidney_failure, heart_failure]}
  gabapentinoid: {price: 16, ingredients: [gabapentin]}
  methotrexate: {price: 30, ingredients: [methotrexate], contraindications: [kidney_failure, cirrhosis]}
  tnf_blocker: {price: 5200, ingredients: [adalimumab], days_supply: 28}
  bisphosphonate: {price: 10, ingredients: [alendronate], contraindications: [kidney_failure]}
  allopurinol: {price: 10, ingredients: [allopurinol]}
  triptan: {price: 25, ingredients: [sumatriptan], days_supply: 30, contraindications: [coronary_disease]}
  antiepileptic: {price: 25, ingredients: [levetiracetam, lamotrigine]}
  cholinesterase_inhibitor: {price: 12, ingredients: [donepezil]}
  prostaglandin_drops: {price: 18, ingredients: [latanoprost]}
  alpha_blocker: {price: 13, ingredients: [tamsulosin]}
  aromatase_inhibitor: {price: 15, ingredients: [anastrozole]}
  penicillin: {price: 30, ingredients: [amoxicillin], days_supply: 10}
  cephalosporin: {price: 50, ingredients: [cephalexin], days_supply: 7}
  macrolide: {price: 60, ingredients: [azithromycin], days_supply: 5}
  oral_steroid: {price: 30, ingredients: [prednisone], days_supply: 5}
# The median price of each HCPCS code, in dollars.
prices:
  {"20610": 130, "43239": 1100, "45378": 1200, "66984": 2200, "71046": 60, "71260": 450, "72148": 650, "73562": 60,
   "73610": 60, "74177": 700, "76705": 160, "76770": 160, "77067": 210, "77080": 110, "78452": 1100, "90834": 105,
   "90999": 320, "92014": 125, "93000": 30, "93306": 450, "93922": 140, "94010": 55, "95810": 1100, "95816": 420,
   "96413": 4200, "97110": 85}
