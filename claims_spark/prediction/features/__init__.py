"""Feature extraction, selection and encoding: from claim histories to the sparse matrix that models take."""
