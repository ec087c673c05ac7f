"""Small-cell suppression and the rounding rules of shareable exports."""
