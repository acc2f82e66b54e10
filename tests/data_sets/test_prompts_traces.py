"""A trace's prompts have its times, its lengths and its shared blocks."""

import tracemalloc

import pytest

from loadstone import InputError
from support.prompts import SMOLLM, first_turns, from_file, text, token_ids

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"


def request(length, ids, timestamp=0, output=5):
    return {"timestamp": timestamp, "input_length": length, "output_length": output, "hash_ids": ids}


def blocks(prompt):
    words = prompt.split(" ")
    return [tuple(words[start : start + 512]) for start in range(0, len(words), 512)]


def test_mooncake_has_its_recorded_figures_and_its_reuse(real_data):
    dataset = from_file(real_data / "llm/mooncake-conversation.jsonl")
    cache, lengths, outputs, reused = set(), [], 0, 0
    for index in range(len(dataset)):
        (turn,) = dataset.conversation(index)
        prefix, length, hits = None, 0, 0
        for block in blocks(turn.messages[0]["content"]):
            prefix = hash((prefix, block))
            hits += len(block) if prefix in cache else 0
            length += len(block)
            cache.add(prefix)
        assert turn.exact and hits <= turn.shared_tokens <= turn.input_tokens == length
        lengths.append(length)
        outputs += turn.output_tokens
        reused += hits
    assert (sum(lengths), min(lengths), max(lengths), outputs) == (13_732_944, 891, 121_924, 349_357)
    assert round(100 * reused / sum(lengths), 1) == 21.6
    assert (dataset.times[0], dataset.times[-1], len(set(dataset.times))) == (0, 330, 111)


def test_requests_over_a_context_are_left_out_and_the_rest_are_exact_in_tokens(real_data, caplog):
    dataset = from_file(real_data / "llm/mooncake-conversation.jsonl", max_input_tokens=8192, tokenizer=SMOLLM)
    assert len(dataset) == len(dataset.times) == 490
    assert "510 rows over 8,192 input tokens were left out" in caplog.text
    for turn in first_turns(dataset)[::40]:
        assert len(token_ids(SMOLLM, turn.messages[0]["content"])) == turn.input_tokens


def test_azure_has_its_recorded_figures(real_data):
    dataset = from_file(real_data / "llm/azure-conversation.csv")
    turns = first_turns(dataset)
    lengths = [turn.messages[0]["content"].count(" ") + 1 for turn in turns]
    assert (sum(lengths), max(lengths), sum(turn.output_tokens for turn in turns)) == (2_209_565, 7930, 529_807)
    assert dataset.times[-1] == pytest.approx(424.259, abs=5e-4)
    assert dataset.generated and not any(turn.shared_tokens for turn in turns)


def test_workers_agree_on_shared_blocks_alone_and_no_trial_repeats_them():
    trace = [request(1100, [0, 1, 2]), request(600, [0, 1]), request(1536, [0, 3, 2]), request(40, [4])]
    one, other = from_file(trace), from_file(trace)
    one.begin_trial(1)
    other.begin_trial(1)
    first, second, third, _ = (blocks(text(one, index)) for index in range(4))
    assert first[0] == second[0] == third[0] and first[1][:88] == second[1] and third[2][:76] == first[2]
    assert [turn.shared_tokens for turn in first_turns(one)] == [1100, 600, 512, 0]
    theirs = blocks(text(other, 2))
    assert theirs[0] == third[0] and theirs[1][:6] != third[1][:6]
    assert text(one, 3).split()[:6] != text(one, 3).split()[:6]
    starts = {first[0][:6]}
    for salt in (2, 3, 4):
        one.begin_trial(salt)
        starts.add(blocks(text(one))[0][:6])
    assert len(starts) == 4


@pytest.mark.full
def test_a_whole_trace_of_145_million_tokens_takes_little_memory():
    trace = [request(12_288, list(range(number // 2 * 24, number // 2 * 24 + 24))) for number in range(12_000)]
    tracemalloc.start()
    try:
        dataset = from_file(trace)
        assert sum(text(dataset, index).count(" ") + 1 for index in range(len(dataset))) > 145e6
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_a_trace_is_sorted_cut_at_its_limit_and_rid_of_empty_requests(caplog):
    trace = [request(7, [], 2500), request(8, [], 1000), request(9, [], output=0), request(6, [], 3000), request(5, [])]
    dataset = from_file(trace, limit=3, output_tokens=2)
    assert dataset.times == [0, 1.5, 2]
    assert [(turn.input_tokens, turn.output_tokens) for turn in first_turns(dataset)] == [(8, 2), (7, 2), (6, 2)]
    assert dataset.locate(0).endswith("prompts:2")
    for expected in ("were sorted", "first 3 requests", "1 row with a length of 0"):
        assert expected in caplog.text


def test_lengths_alone_have_no_times_and_a_fingerprint_by_content():
    dataset = from_file([{"input_length": 9, "output_length": 3}])
    assert dataset.times is None and len(text(dataset).split()) == 9
    assert dataset.fingerprint() == from_file("input_length,output_length\n9,3\n").fingerprint()
    assert dataset.fingerprint() != from_file("input_length,output_length\n9,4\n").fingerprint()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([request(64, [1, 2, 3, 4])], "64 tokens have 4 hash_ids"),
        ([request(5, [1]), request(5, [[1]])], ":2: 'hash_ids' is"),
        ([request(-5, [])], "'input_length' is -5"),
        ([request(5, [], "soon")], "number of milliseconds"),
        ([request(5, []), {"input_length": 5, "output_length": 5}], ":2: this request has no timestamp"),
        (AZURE + "15:46.7,3,4\n", ":2: the timestamp is '15:46.7'"),
        (AZURE + "2023-11-16 18:15:46,3,\n", "a length is missing"),
    ],
)
def test_a_faulty_trace_is_refused(content, expected):
    with pytest.raises(InputError, match=expected):
        from_file(content)
