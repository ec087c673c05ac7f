"""The flags of a score that other modules act on."""

#: The patients with any of these flags share the last rank, and are on no list of the top N.
UNRANKED_FLAGS = ("has_target", "not_eligible", "ruled_out")
