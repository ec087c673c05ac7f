"""A synthetic health plan whose diagnoses, procedures, drugs and lab results follow from a catalog of conditions."""
