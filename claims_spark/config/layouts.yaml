# Presets for `source.layout` and `patients.layout`. Each holds ordinary config keys, which the user's own replace.
claims:
  desynpuf:
    patient: DESYNPUF_ID
    # An inpatient claim's second segment has only an admission date.
    date: [CLM_FROM_DT, CLM_ADMSN_DT]
    discharge: CLM_THRU_DT
    diagnoses: [ICD9_DGNS_CD_*, LINE_ICD9_DGNS_CD_*]
    # The other five procedure columns hold diagnosis codes by mistake.
    procedures: [ICD9_PRCDR_CD_1]
    system: icd9cm
    missing: [OTHER]
    claim: CLM_ID
    line: SEGMENT
    amount: [CLM_PMT_AMT, LINE_NCH_PMT_AMT_*]
    # Only inpatient files have an admission date, and only carrier files name no institution.
    setting:
      - {name: inpatient, when: {CLM_ADMSN_DT: "*"}}
      - {name: outpatient, when: {PRVDR_NUM: "*"}}
      - {name: office, when: {LINE_NCH_PMT_AMT_1: "*"}}
    optional:
      [CLM_ADMSN_DT, CLM_THRU_DT, LINE_ICD9_DGNS_CD_*, ICD9_PRCDR_CD_1, SEGMENT, CLM_PMT_AMT, LINE_NCH_PMT_AMT_*]
  cms_rif:
    patient: BENE_ID
    date: CLM_FROM_DT
    discharge: CLM_THRU_DT
    received: NCH_WKLY_PROC_DT
    diagnoses: [PRNCPAL_DGNS_CD, ICD_DGNS_CD*, ICD_DGNS_E_CD*, LINE_ICD_DGNS_CD]
    procedures: [ICD_PRCDR_CD*]
    version:
      PRNCPAL_DGNS_CD: PRNCPAL_DGNS_VRSN_CD
      ICD_DGNS_CD*: ICD_DGNS_VRSN_CD*
      ICD_DGNS_E_CD*: ICD_DGNS_E_VRSN_CD*
      LINE_ICD_DGNS_CD: LINE_ICD_DGNS_VRSN_CD
      ICD_PRCDR_CD*: ICD_PRCDR_VRSN_CD*
    # Every line repeats the claim's total, so no line is named.
    claim: CLM_ID
    amount: CLM_PMT_AMT
    # CCW delivers a claim's revenue centers, lines and other repeated fields in files apart from its base record.
    line_files: [REV_CNTR, LINE_PLACE_OF_SRVC_CD, LINE_ICD_DGNS_CD, "RLT_*_CD_SEQ", DEMO_ID_SQNC_NUM]
    bill_type: [CLM_FAC_TYPE_CD, CLM_SRVC_CLSFCTN_TYPE_CD, CLM_FREQ_CD]
    provider: PRVDR_NUM
    setting:
      - {name: inpatient, when: {NCH_CLM_TYPE_CD: "6[0-4]", CLM_SRVC_CLSFCTN_TYPE_CD: ["[!2]", ""]}}
      - name: emergency
        when: {NCH_CLM_TYPE_CD: ["40", ""], REV_CNTR: &emergency_room ["045[0129]", "0981"]}
        requires: REV_CNTR
      - {name: outpatient, when: {NCH_CLM_TYPE_CD: ["40", "6[0-4]"]}}
      - {name: skilled nursing, when: {NCH_CLM_TYPE_CD: ["20", "30"]}}
      - {name: home health, when: {NCH_CLM_TYPE_CD: "10"}}
      - {name: hospice, when: {NCH_CLM_TYPE_CD: "50"}}
      - LINE_PLACE_OF_SRVC_CD
    # A carrier claim was paid if its code is 1 to 9, A or B; the other codes are denials and costs avoided.
    # An institutional claim was paid if it gives no reason for non-payment.
    keep: {FINAL_ACTION: [F, ""], CARR_CLM_PMT_DNL_CD: ["[1-9]", A, B, ""], CLM_MDCR_NON_PMT_RSN_CD: ""}
    reversal: {when: {DML_IND: DELETE}}
    optional:
      [CLM_THRU_DT, ICD_DGNS_E_CD*, LINE_ICD_DGNS_CD, ICD_PRCDR_CD*, "*_VRSN_CD*", FINAL_ACTION, CARR_CLM_PMT_DNL_CD,
       CLM_MDCR_NON_PMT_RSN_CD, DML_IND, CLM_FAC_TYPE_CD, CLM_SRVC_CLSFCTN_TYPE_CD, CLM_FREQ_CD, PRVDR_NUM,
       NCH_WKLY_PROC_DT]
  cms_pde:
    patient: BENE_ID
    aliases: {BENE_ID: DESYNPUF_ID}
    date: SRVC_DT
    received: PD_DT
    other_codes: {ndc: PROD_SRVC_ID}
    missing: [OTHER]
    days_supply: DAYS_SUPLY_NUM
    claim: PDE_ID
    # The gross cost, which is the only amount besides the patient's that every extract has.
    amount: TOT_RX_CST_AMT
    keep: {FINAL_ACTION: [F, ""]}
    reversal: {when: [{DML_IND: DELETE}, {ADJSTMT_DLTN_CD: D}]}
    optional: [PD_DT, TOT_RX_CST_AMT, FINAL_ACTION, DML_IND, ADJSTMT_DLTN_CD]
  cclf_part_a:
    <<: &cclf
      patient: BENE_MBI_ID
      crosswalk: &mbi_crosswalk {old: PRVS_NUM, new: CRNT_NUM}
      # The day on which CMS loaded this version of the claim.
      received: CLM_IDR_LD_DT
      claim: CUR_CLM_UNIQ_ID
    file_columns: [PRNCPL_DGNS_CD, CLM_LINE_PROD_REV_CTR_CD, CLM_PRCDR_CD, CLM_DGNS_CD]
    line_files: [CLM_LINE_PROD_REV_CTR_CD, CLM_PRCDR_CD, CLM_DGNS_CD]
    date: CLM_FROM_DT
    discharge: CLM_THRU_DT
    diagnoses: [PRNCPL_DGNS_CD, CLM_DGNS_CD]
    procedures: [CLM_PRCDR_CD]
    version: DGNS_PRCDR_ICD_IND
    amount: CLM_PMT_AMT
    adjustments: {type: CLM_ADJSMT_TYPE_CD, key: [PRVDR_OSCAR_NUM, CLM_THRU_DT]}
    # Only the header, which has the payment, tells an admission from a hospital's Part B bill.
    setting:
      - {name: inpatient, when: {CLM_TYPE_CD: "6[0-4]", CLM_BILL_CLSFCTN_CD: ["[!2]", ""], CLM_PMT_AMT: "*"}}
      - {name: emergency, when: {CLM_TYPE_CD: "40", CLM_LINE_PROD_REV_CTR_CD: *emergency_room}}
      - {name: outpatient, when: {CLM_TYPE_CD: ["40", "6[0-4]"]}}
      - {name: skilled nursing, when: {CLM_TYPE_CD: ["20", "30"]}}
      - {name: home health, when: {CLM_TYPE_CD: "10"}}
      - {name: hospice, when: {CLM_TYPE_CD: "50"}}
    keep: {CLM_MDCR_NPMT_RSN_CD: ""}
    optional: [CLM_DGNS_CD, CLM_PRCDR_CD, DGNS_PRCDR_ICD_IND, CLM_IDR_LD_DT, CLM_MDCR_NPMT_RSN_CD]
  cclf_part_b:
    <<: *cclf
    file_columns: [CLM_POS_CD]
    date: CLM_FROM_DT
    discharge: CLM_THRU_DT
    diagnoses: [CLM_LINE_DGNS_CD, "CLM_DGNS_[0-9]*_CD"]
    procedures: [CLM_LINE_HCPCS_CD]
    procedure_system: hcpcs
    version: DGNS_PRCDR_ICD_IND
    line: CLM_LINE_NUM
    amount: CLM_LINE_CVRD_PD_AMT
    adjustments: {type: CLM_ADJSMT_TYPE_CD, key: [CLM_CNTL_NUM, CLM_LINE_NUM]}
    setting: CLM_POS_CD
    # A line was paid if it was allowed or reprocessed, or if Medicare was its secondary payer.
    keep: {CLM_PRCSG_IND_CD: [A, O, R, S, ""]}
    drop: {CLM_CARR_PMT_DNL_CD: "0"}
    # The file of durable medical equipment has no diagnoses.
    optional:
      [CLM_LINE_DGNS_CD, "CLM_DGNS_*_CD", DGNS_PRCDR_ICD_IND, CLM_IDR_LD_DT, CLM_PRCSG_IND_CD, CLM_CARR_PMT_DNL_CD]
  cclf_part_d:
    <<: *cclf
    file_columns: [CLM_LINE_NDC_CD]
    date: CLM_LINE_FROM_DT
    other_codes: {ndc: CLM_LINE_NDC_CD}
    # The file has only the patient's share of the cost, so no amount is read.
    days_supply: CLM_LINE_DAYS_SUPLY_QTY
    adjustments:
      type: CLM_ADJSMT_TYPE_CD
      key: [CLM_SRVC_PRVDR_GNRC_ID_NUM, CLM_DSPNSNG_STUS_CD, CLM_LINE_RX_SRVC_RFRNC_NUM, CLM_LINE_RX_FILL_NUM]
      latest_wins: true
    optional: [CLM_IDR_LD_DT, CLM_DSPNSNG_STUS_CD]
  nhis:
    <<: &nhis
      # Each year samples different people under the same ids.
      patient: [STND_Y, IDV_ID]
      encoding: cp949
      aliases:
        STND_Y: 기준년도
        IDV_ID: 가입자일련번호
        SEX: 성별코드
        AGE_GROUP: 연령대코드
        RECU_FR_DT: 요양개시일자
        FORM_CD: 서식코드
        MAIN_SICK: 주상병코드
        SUB_SICK: 부상병코드
    date: RECU_FR_DT
    diagnoses: [MAIN_SICK, SUB_SICK]
    system: icd10
    # The claim forms of medical, public-health and psychiatric care. They do not tell a hospital from a clinic.
    setting:
      - {name: inpatient, when: {FORM_CD: ["02", "07", "10"]}}
      - {name: outpatient, when: {FORM_CD: ["03", "08", "11"]}}
  omop:
    patient: person_id
    date: condition_start_date
    diagnoses: [condition_concept_id]
    system: omop
    # Concept 0 means that no standard concept matched.
    missing: ["0"]
  meds:
    patient: subject_id
    date: time
    filter: code RLIKE '^(DIAGNOSIS//ICD|PROCEDURE//ICD|ICD(9|10))'
    derive:
      icd_procedure: if(code RLIKE '^(PROCEDURE|ICD9Proc|ICD10PCS)', regexp_extract(code, '([^/]*)$'), NULL)
      icd_diagnosis: if(code RLIKE '^(PROCEDURE|ICD9Proc|ICD10PCS)', NULL, regexp_extract(code, '([^/]*)$'))
      icd_version: regexp_extract(code, 'ICD/*(9|10)')
    diagnoses: [icd_diagnosis]
    procedures: [icd_procedure]
    version: icd_version
  tuva:
    patient: person_id
    aliases: {person_id: patient_id}
    # Diagnoses belong to the claim's header, so every line takes the claim's date.
    date: [claim_start_date, admission_date, claim_end_date, claim_line_start_date]
    discharge: [discharge_date, claim_end_date]
    received: paid_date
    diagnoses: ["diagnosis_code_[0-9]*"]
    procedures: ["procedure_code_[0-9]*"]
    version: {diagnosis_code_*: diagnosis_code_type, procedure_code_*: procedure_code_type}
    claim: claim_id
    claim_source: data_source
    line: claim_line_number
    amount: paid_amount
    bill_type: bill_type_code
    provider: [facility_npi, billing_npi]
    # An institution's claim has a type of bill, and a professional's has a place of service.
    # 12x bills a hospital's Part B services, such as a vaccine, and is no admission.
    setting:
      - {name: inpatient, when: {bill_type_code: "11?"}}
      - {name: emergency, when: {revenue_center_code: *emergency_room}}
      - {name: outpatient, when: {bill_type_code: ["1[234]?", "7??", "8[35]?"]}}
      - {name: skilled nursing, when: {bill_type_code: ["18?", "2??"]}}
      - {name: home health, when: {bill_type_code: "3??"}}
      - {name: hospice, when: {bill_type_code: "8[12]?"}}
      - place_of_service_code
    optional:
      ["claim_*_date", admission_date, discharge_date, paid_date, data_source, "procedure_code_*", bill_type_code,
       "*_npi"]
  tuva_pharmacy:
    patient: person_id
    aliases: {person_id: patient_id}
    date: dispensing_date
    received: paid_date
    other_codes: {ndc: ndc_code}
    days_supply: days_supply
    claim: claim_id
    claim_source: data_source
    line: claim_line_number
    amount: paid_amount
    optional: [paid_date, data_source]
  tuva_lab:
    patient: person_id
    # Earlier releases of Tuva have dates in place of timestamps, and one code for the order and its component.
    aliases: {person_id: patient_id, collection_datetime: collection_date, result_datetime: result_date}
    date: [collection_datetime, result_datetime]
    received: result_datetime
    # A result belongs to the first of these that is filled.
    other_codes:
      loinc:
        [normalized_component_code, source_component_code, normalized_order_code, source_order_code, normalized_code,
         source_code]
    value: result
    unit: source_units
    drop: {status: ["cancel*", "entered?in?error"]}
    optional: [collection_datetime, "*_code", status]
  mimic3:
    <<: &mimic
      # An admission with no diagnosis is still a visit, and a diagnosis with no admission is rejected as undated.
      query: SELECT * FROM {diagnoses} FULL JOIN {admissions} USING (subject_id, hadm_id)
      patient: subject_id
      date: admittime
      discharge: dischtime
      optional: [dischtime]
      claim: hadm_id
      position: seq_num
      setting: {name: inpatient}
    tables: {diagnoses: DIAGNOSES_ICD.*, admissions: ADMISSIONS.*}
    diagnoses: [icd9_code]
    system: icd9cm
  mimic4:
    <<: *mimic
    tables: {diagnoses: diagnoses_icd.*, admissions: admissions.*}
    diagnoses: [icd_code]
    version: icd_version
patients:
  desynpuf:
    patient: DESYNPUF_ID
    birth_date: BENE_BIRTH_DT
    death_date: BENE_DEATH_DT
    sex: BENE_SEX_IDENT_CD
  cms_rif:
    patient: BENE_ID
    aliases: {BENE_SEX_IDENT_CD: SEX_IDENT_CD, BENE_DEATH_DT: DEATH_DT}
    birth_date: BENE_BIRTH_DT
    death_date: BENE_DEATH_DT
    sex: BENE_SEX_IDENT_CD
  cclf:
    patient: BENE_MBI_ID
    file_columns: [BENE_DOB]
    crosswalk: *mbi_crosswalk
    birth_date: BENE_DOB
    death_date: BENE_DEATH_DT
    sex: BENE_SEX_CD
  nhis:
    <<: *nhis
    derive: {age: "(try_cast(AGE_GROUP AS int) - 1) * 5"}
    age: age
    sex: SEX
  omop:
    patient: person_id
    birth_date: year_of_birth
    sex: gender_concept_id
  tuva:
    patient: person_id
    # Tuva 1.0 renamed gender to sex.
    aliases: {person_id: patient_id, gender: sex}
    birth_date: birth_date
    death_date: death_date
    sex: gender
    coverage_start: enrollment_start_date
    coverage_end: enrollment_end_date
  mimic3:
    patient: subject_id
    birth_date: dob
    # Patients over 89 are born 300 years before their first admission.
    masked_births: true
    death_date: dod
    sex: gender
