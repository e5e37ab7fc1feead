"""Compares the splitter of delimited text with the csv module."""

import csv
import io
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg.connectors.files import text_batches
from streamreg.connectors.files.delimited import DelimitedTextReader
from streamreg.formats.string_series import to_series

CELL_TEXTS = ["", "1", " a", '5" pipe', '""', '"a,b"', '"a\nb"', '",\n\n"', '"a ""b"""', ' "a"']
ROWS = st.lists(st.lists(st.sampled_from(CELL_TEXTS), min_size=1, max_size=4), max_size=12)


@settings(max_examples=300)
@given(ROWS, st.sampled_from(",; "), st.sampled_from([20, 33, 1000]))
def test_cells_and_line_numbers_match_the_csv_module(rows, separator, batch_size):
    rows = [["x", "y", "z"], *[["1", "2", "3"]] * 20, *rows]
    text = "".join(separator.join(row) + "\n" for row in rows)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    expected, line_number = {}, 1
    for row in reader:
        if line_number > 1 and any(cell.strip(" ") for cell in row):
            expected[line_number] = [cell.strip() for cell in row] if len(row) == 3 else None
        line_number = reader.line_num + 1

    actual = {}
    with mock.patch.object(text_batches, "BATCH_CHARACTER_COUNT", batch_size):
        table = DelimitedTextReader(io.BytesIO(text.encode()), "t.csv", "utf-8", ["x", "y"])
        for columns, line_numbers, errors in table.iter_batches([0, 1, 2]):
            texts = [to_series(column).to_list() for column in columns.values()]
            for row, line_number in enumerate(line_numbers):
                cells = [(column[row] or "").strip() for column in texts]
                actual[line_number] = None if row in errors else cells
    assert actual == expected
