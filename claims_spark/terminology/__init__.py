"""Medical terminology: code systems, descriptions, groupings, crosswalks and code sets."""
