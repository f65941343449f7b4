"""Label values: 0..C-1 are the known classes, and the others are defined here."""

NEGATIVE = -1  # A known unknown: may be used in training and validation.
UNKNOWN = -2  # Appears at test time only.

ROLES = ("known", "negative", "unknown")


def get_role(label: int) -> str:
    return {NEGATIVE: "negative", UNKNOWN: "unknown"}.get(label, "known")
