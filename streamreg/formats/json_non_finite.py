"""Makes `NaN`, `Infinity` and `-Infinity`, which Python writes, readable by a strict JSON parser.

Each becomes a placeholder: a finite number far beyond any valid reading. formats/packed_rows.py
converts it back.
"""

import re

NAN_PLACEHOLDER, INFINITY_PLACEHOLDER = 1.7976931348612341e308, 1.7976931348612343e308

_REPLACEMENTS = {
    b"NaN": b"%r " % NAN_PLACEHOLDER,
    b"Infinity": b"%r " % INFINITY_PLACEHOLDER,
    b"": b"",
}
_CANDIDATE_PATTERN = re.compile(b"NaN|Infinity")
# It matches at every position and never backtracks, so it takes linear time. An unclosed string
# ends with its line.
_TOKEN_PATTERN = re.compile(
    rb"""(?: [^"NI]++ | "(?:[^"\\\n]++|\\.)*+"? | N(?!aN) | I(?!nfinity) )*+ (NaN|Infinity|\Z)""",
    re.VERBOSE,
)


def replace_non_finite_numbers(content: bytes) -> bytes:
    """Return the lines of JSON in `content` with placeholders. Strings are unchanged."""
    if b"NaN" not in content and b"Infinity" not in content:
        return content
    output, position = bytearray(), 0
    while candidate := _CANDIDATE_PATTERN.search(content, position):
        # Only its own line shows whether the candidate is inside a string.
        start = max(position, content.rfind(b"\n", position, candidate.start()))
        match = _TOKEN_PATTERN.match(content, start)
        assert match is not None
        output += content[position : match.start(1)]
        output += _REPLACEMENTS[match[1]]
        position = match.end()
    return b"".join([output, content[position:]])
