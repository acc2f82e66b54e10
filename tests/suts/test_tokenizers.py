"""Checks the tokenizers that a description carries."""

from pathlib import Path

import pytest
from tokenizers import BertWordPieceTokenizer, Tokenizer, models

from loadstone import Checkpoint, Description, InputError, WordPiece

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[", "]", "sep", "a", "##a", "A"]


def test_a_tokenizer_of_any_kind_survives_the_wire():
    Tokenizer(models.BPE({"é": 0, "b": 1, "éb": 2}, [("é", "b")])).save("tokenizer.json")
    sent = Description(name="m", tokenizer_json=Checkpoint(".").tokenizer_json()).model_dump_json()
    assert Description.model_validate_json(sent).load_tokenizer().encode("ébb").ids == [2, 1]
    with pytest.raises(InputError, match="no WordPiece tokenizer"):
        WordPiece.read(Checkpoint("."))


def test_a_description_with_only_a_vocabulary_gives_a_tokenizer_too():
    description = Description.model_validate({"name": "m", "tokenizer": {"vocabulary": VOCABULARY}})
    pair = description.load_tokenizer().encode("Aa", "sep")
    assert (pair.ids, pair.type_ids) == ([2, 7, 8, 3, 6, 3], [0, 0, 0, 0, 1, 1])


@pytest.mark.parametrize(("text", "expected"), [(None, "brings no tokenizer"), ("{}", "cannot be loaded")])
def test_a_missing_or_damaged_tokenizer_is_named(text, expected):
    with pytest.raises(InputError, match=expected):
        Description(name="m", tokenizer_json=text).load_tokenizer()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_wordpiece_follows_its_file_unless_the_config_differs(encoding):
    ids = {token: number for number, token in enumerate(VOCABULARY)}
    Path("tokenizer.json").write_text(BertWordPieceTokenizer(ids, lowercase=False).to_str(), encoding)
    assert WordPiece.read(Checkpoint(".")) == WordPiece(vocabulary=VOCABULARY, lowercase=False)
    Path("tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert WordPiece.read(Checkpoint(".")) == WordPiece(vocabulary=VOCABULARY)


def test_a_wordpiece_treats_special_tokens_and_long_words_as_mlperf_does():
    encoded = WordPiece(vocabulary=VOCABULARY).encode(["[SEP]", "a" * 200, "a" * 201])
    assert encoded == [[4, 6, 5], [7, *[8] * 199], [1]]
