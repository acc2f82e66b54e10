"""Generated prompts have the lengths that were asked for, and share only what was asked for."""

import logging
import shutil
import statistics
from collections import Counter
from pathlib import Path

import pytest
from pydantic import ValidationError
from tokenizers import Tokenizer, models

from loadstone import Checkpoint, InputError
from loadstone_datasets.prompts.common_words import COMMON_WORDS
from support.prompts import GPT2, SMOLLM, T5, first_turns, generated, text, token_ids, tokenizer


@pytest.mark.parametrize("name", [GPT2, SMOLLM, T5])
def test_a_prompt_is_read_back_as_exactly_its_length(name):
    dataset = generated(tokenizer=name, input_tokens={"min": 41, "max": 300}, prefix={"tokens": 40}, turns=2, count=150)
    for turn in (turn for index in range(150) for turn in dataset.conversation(index)):
        content = turn.messages[0]["content"]
        assert len(token_ids(name, content)) == turn.input_tokens == dataset.count_tokens(content)


@pytest.mark.parametrize("name", [GPT2, SMOLLM, T5])
def test_each_common_word_is_one_token_first_or_later(name):
    assert len(set(COMMON_WORDS)) > 1000
    assert [word for word in COMMON_WORDS if len(token_ids(name, f"{word} {word}")) != 2] == []
    assert len(token_ids(name, text(generated()))) == 512


@pytest.mark.parametrize("length", [1, 5, 6, 7, 200_000])
def test_the_shortest_and_longest_prompts_have_their_lengths(length):
    assert len(text(generated(input_tokens=length)).split(" ")) == length


def test_the_defaults():
    dataset = generated()
    (turn,) = dataset.conversation(0)
    assert (turn.input_tokens, turn.output_tokens, turn.exact, turn.shared_tokens) == (512, 128, True, 0)
    assert dataset.generated and dataset.count_tokens("a") is None
    assert len(dataset.sample(0)["text"][0].split()) == 512


def test_lengths_follow_their_distribution_and_their_seed():
    options = {"input_tokens": {"mean": 300, "stdev": 30}, "output_tokens": {"min": 2, "max": 5}, "count": 3000}

    def lengths(seed):
        return [(turn.input_tokens, turn.output_tokens) for turn in first_turns(generated(**options, seed=seed))]

    inputs, outputs = zip(*lengths(1), strict=True)
    assert (statistics.mean(inputs), statistics.stdev(inputs)) == pytest.approx((300, 30), abs=2)
    assert set(outputs) == {2, 3, 4, 5}
    assert lengths(1) == lengths(1) != lengths(2)


def test_no_send_starts_as_another_does_in_any_trial_or_worker():
    starts = []
    for dataset in (generated(input_tokens=16), generated(input_tokens=16)):
        for salt in (1, 1):
            dataset.begin_trial(salt)
            sent = [text(dataset).split() for _ in range(1000)]
            assert len({words[0] for words in sent}) == 1000
            starts += [tuple(words[:6]) for words in sent]
    assert len(set(starts)) == 4000


def test_workers_agree_on_the_prefixes_which_change_with_the_trial():
    def prefixes(dataset, salt):
        dataset.begin_trial(salt)
        return [tuple(text(dataset, index).split()[:20]) for index in range(12)]

    one, other = (generated(input_tokens=30, prefix={"tokens": 20, "count": 4}, turns=2) for _ in range(2))
    assert prefixes(one, 7) == prefixes(other, 7)
    assert list(Counter(prefixes(one, 7)).values()) == [3, 3, 3, 3]
    assert text(one).split()[20:26] != text(other).split()[20:26]
    assert [(turn.input_tokens, turn.shared_tokens) for turn in one.conversation(0)] == [(30, 20), (30, 0)]
    assert tuple(text(one, turn=1).split()[:20]) not in prefixes(one, 7)
    assert not set(prefixes(one, 7)) & set(prefixes(one, 8))


def test_a_draw_that_falls_within_the_prefix_is_lengthened_with_a_warning(caplog):
    dataset = generated(input_tokens={"mean": 110, "stdev": 50}, prefix={"tokens": 100})
    assert min(turn.input_tokens for turn in first_turns(dataset)) == 101
    assert "tokens of their own" in caplog.text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"prefix": {"tokens": 512}}, "no room in a prompt of 512.* 1,024"),
        ({"prefix": {"tokens": 50}, "input_tokens": {"min": 40, "max": 900}}, "no room in a prompt of 40"),
        ({"prefix": {"tokens": 5, "count": 9}, "count": 8}, "cannot use 9 prefixes"),
        ({"input_tokens": {"min": 9, "max": 8}}, "out of order: min 9, max 8"),
        ({"input_tokens": {"mean": 9}}, "write a number, "),
        ({"input_tokens": {"mean": 9, "stddev": 1}}, "Did you mean 'stdev'"),
        ({"output_tokens": 0}, "greater than or equal to 1"),
        ({"input_tokens": 10**9}, "less than or equal to"),
        ({"count": 10**7, "turns": 2}, "Lower count"),
        ({"tokenizer": "absent.json"}, "does not exist"),
    ],
)
def test_a_wrong_option_gets_one_error(options, expected):
    with pytest.raises(ValidationError, match=expected) as caught:
        generated(**options)
    assert caught.value.error_count() == 1


def test_the_served_model_s_tokenizer_is_used_if_it_is_here_and_is_never_fetched(monkeypatch, caplog):
    Path("served").mkdir()
    shutil.copy(Checkpoint(GPT2).file("tokenizer.json"), "served")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *given, **named: pytest.fail("downloaded"))
    caplog.set_level(logging.INFO, "loadstone")
    for name in (GPT2, "served"):
        assert generated(name).count_tokens("Hello, world!") == 4
        assert f"the tokenizer of {name}" in caplog.text
    for name in ("owner/absent", "llama3:8b", "/no/such/folder", "", "x" * 5000, "a\0b"):
        assert generated(name).count_tokens("Hello") is None


def test_a_saved_truncation_does_not_shorten_counts():
    saved = Tokenizer.from_str(tokenizer(GPT2).to_str())
    saved.enable_truncation(8)
    saved.save("own.json")
    dataset = generated(tokenizer="own.json")
    assert dataset.count_tokens(text(dataset)) == 512


def test_an_unusable_tokenizer_is_named():
    Path("folder").mkdir()
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        generated(tokenizer="folder")
    Path("folder/tokenizer.json").write_text("{}")
    with pytest.raises(InputError, match="cannot be loaded"):
        generated(tokenizer="folder")
    Tokenizer(models.BPE({"a": 0}, [])).save("folder/tokenizer.json")
    with pytest.raises(InputError, match="enough English words"):
        generated(tokenizer="folder")
