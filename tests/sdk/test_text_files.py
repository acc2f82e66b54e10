import gzip
from pathlib import Path

import pytest

from loadstone import InputError, read_lines
from loadstone.sdk.text_files import read_text

TEXT = "naïve 猫 🐈\r\n\r\n b \n"


def saved(content):
    Path("f").write_bytes(content)
    return Path("f")


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_form_of_unicode_gives_the_same_text(encoding, mark):
    content = (mark + TEXT).encode(encoding)
    assert read_text(saved(content)) == TEXT
    assert list(read_lines(saved(content))) == [(1, "naïve 猫 🐈"), (3, "b")]
    assert list(read_lines(saved(gzip.compress(content)), strip=False)) == [(1, "naïve 猫 🐈"), (3, " b ")]


def test_a_line_of_punctuation_is_kept():
    assert [text for _, text in read_lines(saved(b"a\n,\n;\n,,\n"))] == ["a", ",", ";", ",,"]


@pytest.mark.parametrize("read", [read_text, lambda path: list(read_lines(path))], ids=["text", "lines"])
@pytest.mark.parametrize("good_lines", [0, 2, 5000])
@pytest.mark.parametrize(("encoding", "bad"), [("utf-8", b"caf\xe9\n"), ("utf-16", b"\x00\xd8a\x00")])
def test_undecodable_bytes_are_refused_at_their_line(read, good_lines, encoding, bad):
    with pytest.raises(InputError, match=f"f:{good_lines + 1}: this is not UTF-8 or UTF-16 text"):
        read(saved(("good\r\n" * good_lines).encode(encoding) + bad))
