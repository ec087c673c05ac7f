"""The data model: patient histories, and the encounters, demographics and enrollment derived from them."""
