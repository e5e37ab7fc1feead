"""Explains why a test has no verdict."""

_DESCRIPTIONS = {
    "too_few_rows": "too few rows",
    "span_too_short": "the rows span less than min_span",
    "noise_too_slow": "the noise is too slow to tell from an effect",
}


def describe_reason(reason: str) -> str:
    """Return a phrase for a test's `reason`. A status is returned unchanged."""
    return _DESCRIPTIONS.get(reason, reason)
