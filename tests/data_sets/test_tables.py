import csv
import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadstone import InputError
from loadstone.toolkit.tables.rows import MAX_COLUMNS, TableRows


def rows_of(text):
    Path("t").write_bytes(text.encode())
    return list(TableRows(Path("t")).rows())


@given(st.lists(st.lists(st.text('a1é ,;\t"', max_size=4), min_size=1, max_size=4)), st.sampled_from("\t;,"))
def test_rows_of_any_length_read_back_with_their_lines(rows, separator):
    rows = [[str(number), "2", *row] for number, row in enumerate([[], *rows])]
    with Path("t").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    stripped = [[cell.strip() for cell in row] for row in rows]
    assert list(TableRows(Path("t")).rows()) == list(enumerate(stripped, 1))


def test_cells_stay_text_and_a_quote_within_one_is_plain():
    assert rows_of('007,NA,5" disk\n\n,,\n1e3,null,\n') == [(1, ["007", "NA", '5" disk']), (4, ["1e3", "null", ""])]


@pytest.mark.parametrize("rest", ["", "3,c\n", 'still b"\n3,c\n'])
def test_an_open_quote_is_refused_and_swallows_no_line(rest):
    with pytest.raises(InputError, match="t:3: a quote is not closed"):
        rows_of(f'1,a\n\n2,"b\n{rest}')


def test_a_row_with_too_many_cells_is_refused():
    with pytest.raises(InputError, match="t:2: the row has over 10,000 cells"):
        rows_of("a,b\n" + "1," * MAX_COLUMNS)


def test_lines_are_read_only_as_rows_are_needed():
    lines = ((number, f"{number},{'x' * 1000}") for number in range(1, 10_000))
    Path("t").write_text("1,x\n")
    rows = itertools.islice(TableRows(Path("t")).rows(lines), 2000)
    assert [(number, cells[0]) for number, cells in rows] == [(number, str(number)) for number in range(1, 2001)]
    assert next(lines)[0] < 3000
