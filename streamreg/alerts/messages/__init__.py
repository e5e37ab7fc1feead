"""The text and the extra fields of alerts."""
