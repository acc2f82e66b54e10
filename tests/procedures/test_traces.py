from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadstone import InputError
from loadstone.procedures.traces import read_trace


def trace(text, name="t.csv", **keys):
    Path(name).write_text(text)
    return read_trace(Path(name), **keys)


def milliseconds(text, **keys):
    return np.round(trace(text, **keys).offsets / 1e6, 2).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "10\n10.25\n12\n",
        "seconds\n10\n10,25\n12\n",
        "10\n10,25\n12\n",
        "user;time\na;10\nb;10,25\nc;12\n",
        "Requests, March\n\nid,arrival_ms,response_time\n1,0,9\n2,250,9\n3,2000,9\n",
        "size,Time (µs)\n5,0\n5,250000\n5,2000000\n",
        "end_time,startTime\n50,10\n51,10.25\n59,12\n",
        "id,when\n1,2025-05-01T08:00:00\n2,2025-05-01T08:00:00.25\n3,2025-05-01T08:00:02\n",
        "1,2025-05-01T08:00:00\n2,2025-05-01T08:00:00.25\n3,2025-05-01T08:00:02\n",
        "date,time\n2025-05-01,23:59:59\n2025-05-01,23:59:59.25\n2025-05-02,00:00:01\n",
        "time,text\n2025-05-01 08:00:00,000,a\n2025-05-01 08:00:00,250,b, c\n2025-05-01 08:00:02,000,d\n",
        "timestamp_ms\n1767225600000\n1767225600250\n1767225602000\n",
        "user,time\na;b,10\nc,10.25\nd,12\nTotal,32.25\n",
        "gap_ms\n0\n250\n1750\n",
        "sep=;\nExported;2024-01-01\n\nid;time\n;\n1;10\n2;10,25\nid;time\n3;12\n",
        "time,size\ns,bytes\n10,5\n10.25\n12,5,6\n",
        '10,{"a":1,"b":2}\n10.25,"a" b\n12\n',
        "Requests, March\n10\n10,25\n12\n",
        "-0,25\n0\n1,75\n",
        "time\n10\n10.25\n12\nTotal,32.25\n",
    ],
    ids=range(20),
)
def test_the_column_and_its_unit_come_from_the_header(text):
    assert milliseconds(text) == [0, 250, 2000]


def test_a_status_after_the_clock_is_no_fraction():
    assert milliseconds("time,code\n2025-05-01 08:00:00,200\n2025-05-01 08:00:03,503\n") == [0, 3000]


def test_keys_decide_and_assumptions_name_them():
    text = "a,b\n0,100\n1,300\n"
    column, unit = trace(text).assumptions
    assert "sweep.time_column" in column and "sweep.time_unit" in unit
    assert milliseconds(text, column="B", unit="ms") == milliseconds(text, column="2", unit="ms") == [0, 200]
    assert not trace(text, column="b", unit="ms").assumptions
    assert "out of order" in trace("0.5\n0.25\n1\n").assumptions[0]
    lines = '{"n": 1, "timestamp": 40}\n{"n": 2, "timestamp": 90}\n'
    assert milliseconds(lines, name="t.jsonl", unit="ms") == [0, 50]


@pytest.mark.parametrize("gaps", [[4000, 1000, 4000, 9000], [100_000, 200_000, 500_000], [2000, 2000]])
def test_perf_analyzers_intervals_are_replayed_only_once_they_are_named(gaps):
    text = "\n".join(map(str, gaps))
    with pytest.raises(InputError, match=r"sweep\.intervals: true"):
        trace(text)
    assert trace(text, unit="us", intervals=True).offsets.tolist() == (1000 * np.cumsum(gaps)).tolist()


@pytest.mark.parametrize(
    ("text", "keys", "fault"),
    [
        ("1,5\n2,5\n", {}, "may be one time or two columns"),
        ("time\n999\n1,250\n", {}, r"t\.csv:3: the comma in '1,250' may be"),
        ("id,size\n1,5\n2,5\n", {}, "Say which holds the times"),
        ("time\n1\n2\n", {"column": "tme"}, "Did you mean 'time'"),
        ("5\n-1\n", {"intervals": True}, r"t\.csv:2: '-1' is no gap"),
        ("id,time\n1,03/01/2025\n2,03/02/2025\n", {}, r"t\.csv:2: '03/01/2025' is not a time"),
    ],
    ids=range(6),
)
def test_an_unclear_trace_is_refused(text, keys, fault):
    with pytest.raises(InputError, match=fault):
        trace(text, **keys)


@given(
    st.lists(st.integers(0, 10**6), min_size=2, max_size=8, unique=True),
    st.permutations(["id", "time_s", "status"]),
    st.sampled_from([",.", ";.", ";,", "\t,"]),
)
def test_times_are_found_in_any_column_and_with_either_decimal_mark(hundredths, order, marks):
    separator, decimal = marks
    rows = [{"id": "7", "status": "200", "time_s": f"{time / 100:.2f}".replace(".", decimal)} for time in hundredths]
    text = "\n".join(map(separator.join, [order, *([row[name] for name in order] for row in rows)]))
    assert milliseconds(text, intervals=False) == [10 * (time - min(hundredths)) for time in sorted(hundredths)]
