"""Files of prompts, in each format, become the requests that they describe."""

import base64
import csv
import gzip
import io
import json
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet
from pydantic import ValidationError

from loadstone import InputError
from support.prompts import SMOLLM, first_turns, from_file, text, token_ids

TOOL = {"type": "function", "function": {"name": "weather"}}
CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}


def said(role, content):
    return {"role": role, "content": content}


def sent(dataset, index=0):
    return [turn.messages for turn in dataset.conversation(index)]


def limits(turns):
    return [(turn.output_tokens, turn.exact) for turn in turns]


def picture(path, colour="red"):
    Path(path).parent.mkdir(exist_ok=True)
    Image.new("RGB", (2, 2), colour).save(path, "PNG")
    return "data:image/png;base64," + base64.b64encode(Path(path).read_bytes()).decode()


@pytest.mark.parametrize(
    "content",
    [
        "Hi, you\n\n[INST] é\n",
        "Hi, you\r\n[INST] é".encode("utf-16"),
        gzip.compress("Hi, you\n[INST] é".encode()),
        [{"prompt": "Hi, you"}, {"id": 2, "Question": "[INST] é"}],
        [{"anything": "Hi, you"}, {"turns": ["[INST] é"]}],
        [[said("user", "Hi, you")], [said("user", "[INST] é")]],
        '["Hi, you", "[INST] é"]',
        '[{"text": "Hi, you"}\n,{"text": "[INST] é"}]',
        "\ufeff" + json.dumps([{"text": "Hi, you"}, {"text": "[INST] é"}], indent=1),
        'id,Prompt,turns\n1,"Hi, you",1\n2,[INST] é,1\n',
        "id\tquestion\n1\tHi, you\n2\t[INST] é\n",
        'messages\n"[{""role"": ""user"", ""content"": ""Hi, you""}]"\n"[""[INST] é""]"\n',
    ],
)
def test_a_format_is_told_by_its_content(content):
    dataset = from_file(content)
    assert [sent(dataset, index) for index in range(len(dataset))] == [
        [[said("user", "Hi, you")]],
        [[said("user", "[INST] é")]],
    ]


@pytest.mark.parametrize("line", ["Read this, text, and answer", "[1] is a citation", "{name} is a slot", '"Why?"'])
def test_a_sentence_is_not_taken_for_a_header_or_for_json(line):
    assert text(from_file(f"{line}\nmore\n")) == line


@settings(max_examples=40)
@given(st.lists(st.text(st.sampled_from('ab é,;"\n{[\u2028')).map("a{}z".format), min_size=1, max_size=4))
def test_any_prompts_survive_json_and_csv(prompts):
    table = io.StringIO()
    csv.writer(table).writerows([("id", "prompt"), *enumerate(prompts)])
    entries = [{"prompt": prompt} for prompt in prompts]
    for content in (entries, json.dumps(entries, indent=2, ensure_ascii=False), table.getvalue()):
        assert [turn.messages[0]["content"] for turn in first_turns(from_file(content))] == prompts


KEYS = "messages conversations role from content value prompt body tools type text image_url input_length hash_ids"
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 7, 1.5, "", "[", "user", "gpt", "tool", "text", "image_url"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
)


@settings(max_examples=200)
@given(JSON_VALUES, JSON_VALUES)
def test_any_json_is_read_or_refused_with_its_place(entry, content):
    for row in (entry, {"messages": [entry, said("user", content)]}, {"body": {"messages": content}}):
        try:
            dataset = from_file([row], "any.jsonl")
        except InputError as error:
            assert "any.jsonl" in str(error)
        else:
            assert dataset.sample(0)["text"].shape == (1,)


def test_mt_bench_has_two_turns_and_an_assumed_ceiling(real_data, caplog):
    path = real_data / "llm/mt-bench-questions.jsonl"
    dataset = from_file(path, think_time="2s")
    expected = [json.loads(line)["turns"] for line in path.read_text().splitlines()]
    assert [[text(dataset, index, turn) for turn in (0, 1)] for index in range(len(dataset))] == expected
    assert limits(dataset.conversation(0)) == [(256, False)] * 2 and dataset.think_time == 2
    assert caplog.text.count("at most 256 tokens are assumed") == 1
    assert len(from_file(path, turns=1).conversation(0)) == 1


def test_sharegpt_s_replies_give_the_lengths_and_are_not_sent(real_data, caplog):
    path = real_data / "llm/sharegpt-format.json"
    dataset = from_file(path, tokenizer=SMOLLM)
    assert len(dataset) == 100 and "assumed" not in caplog.text
    for index, entry in enumerate(json.loads(path.read_text())):
        values = [message["value"] for message in entry["conversations"]]
        assert sent(dataset, index) == [[said("user", value)] for value in values[::2]]
        assert limits(dataset.conversation(index)) == [(len(token_ids(SMOLLM, value)), True) for value in values[1::2]]


@pytest.mark.parametrize(
    "entry",
    [
        {"messages": [said("system", "s"), said("user", "a"), said("assistant", "x"), said("user", "b") | {"id": 1}]},
        {
            "system": "s",
            "items": [{"from": who, "value": what} for who, what in [("bing", "x"), ("Human", "a"), ("user", "b")]],
        },
        {"conversation": [{"system": "s", "human": "a", "assistant": "x"}, {"assistant": "y", "human": "b"}]},
        {"prompt": [said("system", "s"), said("user", "a"), {"speaker": "user", "text": "b"}]},
    ],
)
def test_each_user_s_message_starts_a_turn(entry):
    assert sent(from_file([entry])) == [[said("system", "s"), said("user", "a")], [said("user", "b")]]


def test_an_exchange_with_tool_calls_is_one_request():
    messages = [
        said("user", "Rain?"),
        said("assistant", None) | {"tool_calls": [CALL]},
        said("tool", "No") | {"tool_call_id": "1"},
    ]
    entries = [{"messages": [*messages, said("assistant", "No.")], "tools": [TOOL], "tool_choice": "auto", "id": 4}]
    parquet.write_table(pyarrow.Table.from_pylist(entries), "table")
    for dataset in (from_file(entries), from_file(Path("table"))):
        assert sent(dataset) == [messages]
        assert dataset.conversation(0)[0].body == {"tools": [TOOL], "tool_choice": "auto"}


def test_sharegpt_s_tool_calls_are_sent_as_text():
    speakers = ["human", "function_call", "observation", "gpt"]
    entry = {"conversations": [{"from": who, "value": who} for who in speakers], "tools": '[{"name": "weather"}]'}
    (turn,) = from_file([entry]).conversation(0)
    assert turn.messages == [said("user", "human"), said("assistant", "function_call"), said("user", "observation")]
    assert turn.body == {"tools": [TOOL]}


def test_a_batch_keeps_its_requests_limits_and_keys(caplog):
    examples = [said("user", "1+1"), said("assistant", "2"), said("user", "2+2")]
    dropped = {"model": "theirs", "stream": False, "stream_options": {}}
    bodies = [
        ("chat/completions", {"messages": examples, "max_completion_tokens": 9, "seed": 1}),
        ("completions", {"prompt": "Once", "max_tokens": 7}),
        ("embeddings", {"input": ["a", "b"], "dimensions": 8}),
    ]
    dataset = from_file([{"custom_id": "x", "url": f"/v1/{url}", "body": body | dropped} for url, body in bodies])
    assert sent(dataset) == [examples]
    assert limits(first_turns(dataset)[:2]) == [(9, False), (7, False)]
    assert [turn.body for turn in first_turns(dataset)] == [{"seed": 1}, {}, {"dimensions": 8}, {"dimensions": 8}]
    assert [dataset.sample(index)["text"][0] for index in (1, 2, 3)] == [b"Once", b"a", b"b"]
    assert "sample of its own" in caplog.text


def test_the_option_outranks_a_row_s_length_which_outranks_its_reference():
    more = [{"output_length": 5, "max_tokens": 9}, {"max_tokens": 9}, {}, {"completion": ""}]
    entries = [{"prompt": "a", "completion": "one two three"} | keys for keys in more]
    assert limits(first_turns(from_file(entries, tokenizer=SMOLLM))) == [(5, True), (9, False), (3, True), (256, False)]
    assert limits(first_turns(from_file(entries)))[2] == (256, False)
    assert limits(first_turns(from_file(entries, output_tokens=4))) == [(4, True)] * 4
    assert limits(first_turns(from_file("prompt;max_tokens\na;7\nb;\n"))) == [(7, False), (256, False)]


def test_an_instruction_is_sent_with_its_input_and_a_doubtful_column_is_named(caplog):
    assert text(from_file([{"instruction": "Add", "input": "1, 2"}], output_tokens=1)) == "Add\n\n1, 2"
    assert not caplog.text
    assert text(from_file("text,question\na,b\n")) == "b" and "not in 'text'" in caplog.text
    assert text(from_file("text,question\na,b\n", inputs_from={"text": "text"})) == "a"


def test_a_lone_column_with_no_header_loses_no_prompt_in_silence(caplog):
    assert len(from_file("Why?\nHow?\n", "t.csv")) == 1 and "'Why?' was taken for the column's name" in caplog.text
    assert len(from_file("Why?\nHow?\n", "t.csv", header_line=0)) == 2


def test_local_images_are_embedded_and_urls_are_passed_on():
    def parts(local):
        images = [{"url": local, "detail": "low"}, {"url": "http://127.0.0.1:1/b.png"}]
        return [{"type": "text", "text": "What?"}, *({"type": "image_url", "image_url": image} for image in images)]

    url = picture("set/a.jpg")
    entries = [{"messages": [said("user", parts("a.jpg"))]}]
    dataset = from_file(entries, "set/p.jsonl")
    assert text(dataset) == parts(url)
    assert dataset.fingerprint() == from_file(entries, "set/renamed.jsonl").fingerprint()
    picture("set/a.jpg", "blue")
    assert dataset.fingerprint() != from_file(entries, "set/p.jsonl").fingerprint()


def test_a_table_names_or_holds_its_images(caplog):
    expected = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": picture("set/a.png")}}]
    columns, content = {"text": "ask", "image": "image"}, "ask,image\nWhat?,a.png\nWhy?,\n"
    dataset = from_file(content, "set/t.csv", inputs_from=columns)
    assert (text(dataset), text(dataset, 1)) == (expected, "Why?")
    held = {"ask": ["What?"], "image": [{"bytes": Path("set/a.png").read_bytes(), "path": None}]}
    parquet.write_table(pyarrow.table(held), "t.parquet")
    assert text(from_file(Path("t.parquet"), inputs_from=columns)) == expected
    assert text(from_file(content, inputs_from={"text": "ask"})) == "What?" and "'image' is not sent" in caplog.text


def test_rows_that_are_left_out_are_counted(caplog):
    entries = [{"prompt": prompt} for prompt in ["a", " ", "one two three", "b", None, "c", "d"]]
    entries += [{"turns": ["", "And then?"]}, {"body": {"messages": [said("user", None)]}}]
    dataset = from_file(entries, max_input_tokens=2, tokenizer=SMOLLM, limit=2)
    assert [text(dataset, 0), text(dataset, 1)] == ["a", "c"] and dataset.locate(1).endswith("prompts:6")
    for expected in ("4 rows with an empty prompt", "1 row over 2 input tokens", "Only 2 of the 4"):
        assert expected in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (" \n", {}, "only blank lines"),
        ("[]", {"name": "p.json"}, "holds no prompts"),
        ([{"prompt": ""}], {}, "no prompt left"),
        ('{"prompt": "a"}\n\n{"prompt": "b', {}, "prompts:3: this is not JSON"),
        ('[\n\n{"prompt": "a"},\n]', {}, r"prompts:[34]: this is not JSON"),
        ("{'prompt': 'a'}\n", {}, "not JSON"),
        ("hello\nthere\0\n", {}, "not text"),
        (b"PK\x03\x04", {}, "workbook"),
        ([{"id": 1, "article": "a"}], {}, r"none of \['id', 'article'\].*inputs_from"),
        ([{"prompt": "a"}], {"inputs_from": {"text": "ask"}}, "there is no 'ask'"),
        ([{"prompt": 4}], {}, "'prompt' is 4, not text"),
        ([{"prompt": "a", "max_tokens": 1.5}], {}, "'max_tokens' is 1.5"),
        ([{"messages": [said("narrator", "a")]}], {}, "no known role"),
        ([{"messages": [{"role": "user"}]}], {}, "no `content`"),
        ([{"url": "/v1/responses", "body": {"input": "a"}}], {}, "/v1/responses"),
        ([{"body": {"prompt": [1, 2]}}], {}, "token ids"),
        ("text,file\na,absent.png\n", {"inputs_from": {"image": "file"}}, "prompts:2: the image .* is not there"),
        ("text,file\na,prompts\n", {"inputs_from": {"image": "file"}}, "is not an image"),
        ("a\n", {"max_input_tokens": 5}, "needs a tokenizer"),
    ],
)
def test_a_faulty_file_is_refused(content, options, expected):
    with pytest.raises(InputError, match=expected):
        from_file(content, **options)


@pytest.mark.parametrize("options", [{"input_tokens": 5}, {"prefix": {"tokens": 5}}])
def test_a_file_s_prompts_cannot_be_reshaped(options):
    with pytest.raises(ValidationError, match="sent as they are"):
        from_file("a\n", **options)
