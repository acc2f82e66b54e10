"""A table gives the same columns however it was saved, or an error that names the cause."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from loadstone import InputError, TableFile
from support.tables import saved

CLEAN = 'size,note,label\n1.5,"a, b",1\n-2250.25,"two\nlines",0\n3,"say ""é""",1\n'
COLUMNS = {"size": [1.5, -2250.25, 3], "note": ["a, b", "two\nlines", 'say "é"'], "label": [1, 0, 1]}
GERMAN = 'size;note;label\n1,5;a, b;1\n-2.250,25;"two\nlines";0\n3;"say ""é""";1\n'


def columns(content, **options):
    table = TableFile(saved(content), **options)
    return {
        name: table.numbers(name).tolist() if table.kind(name) == "numbers" else table.cells(name).to_pylist()
        for name in table.names
    }


SAVED_FORMS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "unicode text": GERMAN.replace(";", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": GERMAN,
    "grouped by spaces": GERMAN.replace("-2.250", "\u22122\u00a0250"),
    "grouped by commas": CLEAN.replace("-2250.25", '"-2,250.25"'),
    "separator line": f"sep=;\n{GERMAN}",
    "title": f"Sizes in 2024, by note\n\n{GERMAN}",
    "padded title": f"Sizes,,\n,,\n{CLEAN}",
    "notes": f"Exported,2024-01-01,by us\n\n{CLEAN}",
    "comments": f"# a, b, c\n# more\n{CLEAN}",
    "empty rows": CLEAN.replace(",1\n", ",1\n\n,,\n  \n"),
    "a separator after each row": CLEAN.replace(",1\n", ",1,\n").replace(",0\n", ",0,\n").replace("label", "label,"),
    "a separator after some rows": CLEAN.replace(",1\n", ",1,\n"),
    "spaces": CLEAN.replace(",1\n", ", 1 \n").replace("note,", " note ,"),
    "json lines": "\n".join(
        json.dumps(dict(zip(COLUMNS, row, strict=True))) for row in zip(*COLUMNS.values(), strict=True)
    ),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_as_people_save_it(form):
    assert columns(SAVED_FORMS[form]) == COLUMNS


def test_parquet_gives_the_same_columns_and_a_cut_file_is_refused():
    encoded = pyarrow.table(COLUMNS | {"note": pyarrow.array(COLUMNS["note"]).dictionary_encode()})
    parquet.write_table(encoded, file := io.BytesIO())
    assert columns(file.getvalue()) == COLUMNS
    with pytest.raises(InputError, match="not a whole Parquet file"):
        columns(file.getvalue()[:-20])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n0,25\n1\n1,5\n", {"x": [0.25, 1, 1.5]}),
        ("text\nhello, you\nwell, then\n", {"text": ["hello, you", "well, then"]}),
        ("Our reviews\n\nreview\ngood\nbad\n", {"review": ["good", "bad"]}),
        ("1,2.5\n3,4\n", {"1": [1, 3], "2": [2.5, 4]}),
        ("1.5,cat\n2.5,dog\n", {"1": [1.5, 2.5], "2": ["cat", "dog"]}),
        ("# a,b\n1,2\n", {"a": [1], "b": [2]}),
        ("0,1,2\n5,6,7\n", {"0": [5], "1": [6], "2": [7]}),
        (",text\n0,cat\n", {"Unnamed: 0": [0], "text": ["cat"]}),
        ("a,b\n1,2\n\ufeffa,b\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("name,n\np,1\nq,2\nTotal,3\n", {"name": ["p", "q"], "n": [1, 2]}),
        ("zip,on\n12345,TRUE\n00501,false\n", {"zip": ["12345", "00501"], "on": [True, False]}),
        ("a;b\n1,500;0,5\n2,250;1\n", {"a": [1.5, 2.25], "b": [0.5, 1]}),
        ("a;b\n1.500;0,5\n2.250;1\n", {"a": [1500, 2250], "b": [0.5, 1]}),
        (
            's\tn\n"Go," he said\t1\n"no end\t2\nplain\t3\n',
            {"s": ['"Go," he said', '"no end', "plain"], "n": [1, 2, 3]},
        ),
        ('{"s": "a \\" NaN", "unused": [NaN]}', {"s": ['a " NaN'], "unused": [[None]]}),
        ('{"day": "2024-01-01T10:00:00Z"}\n', {"day": ["2024-01-01T10:00:00Z"]}),
    ],
)
def test_forms_that_could_be_misread(content, expected):
    assert columns(content) == expected


def test_what_was_assumed_is_noted_and_can_be_overridden():
    assert TableFile(saved(CLEAN)).notes == []
    assert "above line 2 was taken for a title" in TableFile(saved(f"Sizes\n{CLEAN}")).notes[0]
    assert "no header was found" in TableFile(saved("2019,2020\n1,2\n")).notes[0]
    assert columns("2019,2020\n1,2\n", header_line=1) == {"2019": [1], "2020": [2]}
    assert columns("a,cat\nb,dog\n", header_line=0) == {"1": ["a", "b"], "2": ["cat", "dog"]}
    assert columns("Inputs,Outcome\nx,label\n1,2\n", wanted=["label"]) == {"x": [1], "label": [2]}
    assert columns("a;b\n1,500;1\n", decimal_mark=".")["a"] == [1500]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (f"Sizes\n\n{CLEAN}\n \n#DIV/0!,c,1\n", r"t\.csv:10: 'size' is '#DIV/0!', which is not a number"),
        (f"{CLEAN} \n4,c\n", r"t\.csv:7: the row '4,c' has 2 cell\(s\), but the table has 3"),
        (f"{CLEAN}4,c, d,1\n", r"t\.csv:6: the row .* has 4 cell"),
        (f'{CLEAN}4,"open,1\n5,c,0\n6,"d",1\n', r"t\.csv:6: a quote that opens a cell does not close it"),
        ("a;b\n1;1\n1,500;2\n", r"t\.csv:3: 'a' is '1,500', whose mark may .*decimal_mark"),
        ("a;b\n1.500;2\n", "whose mark may"),
        ("a;b\n1,5;1\n2,5;1\n2.5;2\n", r"t\.csv:4: 'a' is '2\.5'"),
        ("a,a\n1,2\n", "more than one column named 'a'"),
        ("a,b\n,\n", "no rows"),
        ("a,b\ncafé,1\n".encode("cp1252"), r"t\.csv:2: this is not UTF-8"),
        (b"PK\x03\x04", "workbook"),
        ('{"x": 1}\n\n{"x": "2"}\n', r"t\.csv:3: 'x' is \"2\", but is text on only some lines"),
        ('{"x": 1}\n{"x": \n', r"t\.csv:2: not valid JSON"),
        ('{"x": 1}\n{"x": ' + "[" * 100_000, r"t\.csv:2: not valid JSON \(it is too deep"),
    ],
    ids=range(14),
)
def test_a_faulty_or_ambiguous_table_is_refused_at_its_line(content, fault):
    with pytest.raises(InputError, match=fault):
        columns(content)


@pytest.mark.parametrize(
    ("rows", "last", "is_total"),
    [
        (["a,1.5,2"] * 5, ",7.5,10", True),
        (["a,-0.1,0"] * 6, ",-0.6,0\n,,", True),
        (["a;1,5;200"] * 5, ";7,5;1.000", True),
        (["1,2,3"] * 5, "5,10,15", True),
        (["0,0,3"] * 20, "0,0,60", True),
        (["a,1.5,2"] * 4, ",6,8", False),
        (["a,1.5,2"] * 5, ",7.5,11", False),
        (["a,1.5,2"] * 5, "b,7.5,10", False),
        (["a,1.5,2"] * 5, "5,7.5,10", False),
        (["0,0,1"] * 5, "0,0,5", False),
        (["a,0,0"] * 30, ",0,0", False),
        (["1,1,1"] + ["0,0,0"] * 30, "1,1,1", False),
    ],
)
def test_a_last_row_of_sums_is_left_out_only_on_strong_evidence(rows, last, is_total):
    header = "p;q;r" if ";" in last else "p,q,r"
    table = TableFile(saved("\n".join([header, *rows, last])))
    assert (len(table), "taken for its totals" in str(table.notes)) == (len(rows) + (not is_total), is_total)


def test_the_last_of_many_rows_can_decide_a_columns_type():
    rows = "".join(f"{number},{number}\n" for number in range(1, 3000))
    read = columns(f"id,n\n{rows}007,0.5\n")
    assert (read["id"][-2:], read["n"][-2:]) == (["2999", "007"], [2999, 0.5])
    assert np.isnan(columns("a,b\n1,\n2,NA\n3,4\n")["b"]).tolist() == [True, True, False]


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(st.integers(-(10**8), 10**8), st.text('aé ,;\t"\n#', max_size=6)), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["A title"]], [["A title", "", ""], []]]),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
)
def test_what_the_csv_module_writes_is_read_back_with_its_lines(rows, separator, mark, quoting, title, gap):
    writer = csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows([*title, ["amount", "text", "n"]])
    places = []
    for number, (cents, text) in enumerate(rows):
        places.append(f"t.csv:{file.getvalue().count(chr(10)) + 1}")
        writer.writerows([[f"{cents / 100:.2f}".replace(".", mark), f"<{text}>", number], *gap])
    table = TableFile(saved(file.getvalue()))
    assert table.numbers("amount").tolist() == [cents / 100 for cents, _ in rows]
    assert table.cells("text").to_pylist() == [f"<{text}>" for _, text in rows]
    assert list(map(table.place, range(len(table)))) == places
