"""Labelled tables of statistics, printed in R's layout."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from streamreg.reporting import r_format


class Text(str):
    """A string whose repr is its content, so that a REPL or notebook shows it unquoted."""

    def __repr__(self) -> str:
        return self


class Table(Mapping[str, Mapping[str, float]]):
    """`table[row][column]` is a number, or NaN where the printed cell is empty.

    A column headed Pr(...) holds p-values, and prints with R's significance codes.
    """

    def __init__(
        self,
        title: str,
        labels: Sequence[str],
        columns: Mapping[str, Sequence[float]],
        footnote: str = "",
    ) -> None:
        self._title, self._labels, self._columns = title, tuple(labels), columns
        self._footnote = footnote

    def __getitem__(self, label: str) -> Mapping[str, float]:
        if label not in self._labels:
            raise KeyError(label)
        row_index = self._labels.index(label)
        return {heading: column[row_index] for heading, column in self._columns.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)

    def __repr__(self) -> str:
        cells, p_values = {}, None
        for heading, column in self._columns.items():
            texts = [_format_cell(value) for value in column]
            if heading.startswith("Pr("):
                texts, p_values = (
                    r_format.format_p_values(column, r_format.SIGNIFICANT_DIGITS),
                    column,
                )
            cells[heading] = ["" if text == "NA" else text for text in texts]
        lines = [self._title, *format_table_lines(self._labels, cells, p_values), self._footnote]
        return "\n".join(map(str.rstrip, lines)).rstrip()


def format_table_lines(
    labels: Sequence[str], columns: Mapping[str, Sequence[str]], p_values: Sequence[float] | None
) -> list[str]:
    """Return the lines of a table in R's layout, with significance codes if any p-value < 0.1."""
    lines = _pad_to_common_width(["", *labels], str.ljust)
    for heading, texts in columns.items():
        cells = _pad_to_common_width([heading, *texts], str.rjust)
        lines = [f"{line} {cell}" for line, cell in zip(lines, cells, strict=True)]
    if p_values is None or not any(p_value < 0.1 for p_value in p_values):
        return lines
    codes = _pad_to_common_width(["", *map(r_format.get_significance_code, p_values)], str.ljust)
    return [
        *(f"{line} {code}" for line, code in zip(lines, codes, strict=True)),
        r_format.SIGNIFICANCE_LEGEND,
    ]


def _pad_to_common_width(texts: list[str], justify: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, texts))
    return [justify(text, width) for text in texts]


def _format_cell(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:.7g}" if math.isfinite(value) else "NA"
