"""Recognizes the suspect values that no new level, device or change point can explain."""

from streamreg.core.jit import helper

_MAX_MAGNITUDE_RATIO = 1e6
# The limits of 16-bit and 32-bit registers, and the conventional codes for a missing reading.
_ERROR_CODES = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 999, 9999, 99999, 999999)
# A register often counts tenths or hundredths. Smaller results, such as 99.9, are common readings.
_REGISTER_SCALES, _MIN_ERROR_CODE = (1.0, 10.0, 100.0), 100.0
_CODE_TOLERANCE = 0.01  # allows for rounding to float32


@helper
def is_implausible(value: float, low: float, high: float) -> bool:
    """Return whether `value` is an error code, or over a million times `low` and `high`."""
    magnitude, is_code = abs(value), False
    for scale in _REGISTER_SCALES:
        for code in _ERROR_CODES:
            is_code |= abs(magnitude * scale - code) < _CODE_TOLERANCE
    is_code &= magnitude > _MIN_ERROR_CODE
    return is_code or magnitude > _MAX_MAGNITUDE_RATIO * max(abs(low), abs(high))
