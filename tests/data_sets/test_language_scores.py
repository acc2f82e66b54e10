"""The data sets that score a language model's replies."""

import csv
import json
from pathlib import Path

import pytest

import loadstone
from loadstone_datasets.prompts.dataset import PromptFile
from loadstone_datasets.prompts.gsm8k import Gsm8k, final_number
from loadstone_datasets.prompts.mmlu import Mmlu, chosen_letter
from loadstone_datasets.prompts.summaries import Summaries
from support.runs import codes
from support.streams import DONE, delta, finish, llm_server

ECHO = {"kind": "synthetic-llm", "ttft": "0ms", "tpot": "0ms"}


def opened(kind, **options):
    dataset = kind(kind.Options(**options))
    dataset.open(loadstone.Description(name="none"))
    return dataset


def scored(dataset, texts):
    return dataset.score(enumerate(text.encode() for text in texts), Path())


def write_lines(name, *rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("2 + 2 = 4, so 4 eggs.\n#### 1,250\nNext: 7", "1250"),
        ("#### 1. Add them\n3 + 4 = 7", "7"),
        ("#### 12. Add them\nIt is $\\boxed{\\$1{,}200.50}$, in 3 parts.", "1200.50"),
        ("It fell by 10-3 to -7.", "-7"),
        ("She has 20-13", "13"),
        ("The sizes are 1,2,3", "3"),
        ("It costs .5", ".5"),
        ("#### 1,250. That is the total.", "1250"),
        ("#### 2.5. Done in 3", "2.5"),
        ("#### 1. **Find** x\n5\n#### 42", "42"),
        ("\\boxed{70,\\!000}", "70000"),
        ("I cannot say...", None),
    ],
)
def test_the_number_in_a_reply(text, number):
    assert final_number(text) == number


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        (" B", "B"),
        ("(C) 24", "C"),
        ("**D.** Demographic momentum", "D"),
        ("A. 10%", "A"),
        ("A group of order 4 has one. The answer is C.", "C"),
        ("The correct answer is: **B**", "B"),
        ("The answer is A group that is cyclic", None),
        ("The answer is A because it is prime.", "A"),
        ("Option B is wrong. The answer is C.", "C"),
        ("So \\boxed{\\text{B}}", "B"),
        ("Certainly, it depends", None),
    ],
)
def test_the_letter_in_a_reply(text, letter):
    assert chosen_letter(text) == letter


def test_gsm8k_scores_its_own_worked_answers_right_and_their_neighbours_wrong(real_data):
    path = real_data / "llm/gsm8k-test.jsonl"
    dataset, answers = opened(Gsm8k, path=path), [row["answer"] for row in lines_of(path)]
    assert len(dataset) == 1319 and scored(dataset, answers) == {"exact_match": 100}
    results = [answer.rpartition(" ")[2].replace(",", "") for answer in answers]
    alike = sum(one == other for one, other in zip(results, results[1:] + results[:1], strict=True))
    assert scored(dataset, answers[1:] + answers[:1])["exact_match"] == pytest.approx(100 * alike / 1319)
    assert scored(dataset, [f"<think>It is {results[0]}, or"])["exact_match"] == 0


def test_mmlu_asks_with_five_examples_and_scores_letters(real_data):
    files = sorted((real_data / "llm/mmlu/test").iterdir())
    rows = [row for file in files for row in csv.reader(file.read_text().splitlines(True))]
    dataset = opened(Mmlu, path=real_data / "llm/mmlu")
    assert len(dataset) == len(rows) == 498
    prompt = dataset.conversation(0)[0].messages[0]["content"]
    assert prompt.count("Answer:") == 6 and prompt.endswith(f"{rows[0][0]}\nA. 0\nB. 4\nC. 2\nD. 6\nAnswer:")
    assert scored(dataset, ["C"] * 498)["exact_match"] == pytest.approx(100 * sum(row[5] == "C" for row in rows) / 498)
    assert opened(Mmlu, path=files[0]).conversation(0) == dataset.conversation(0)


def test_mmlu_as_the_hub_has_it():
    path = write_lines("q.jsonl", {"question": "Q?", "subject": "sums", "choices": list("wxyz"), "answer": 0})
    assert scored(opened(Mmlu, path=path), ["A"]) == {"exact_match": 100}
    with pytest.raises(loadstone.InputError, match=r"0 worked examples of 'sums', not 2"):
        opened(Mmlu, path=path, shots=2)
    Path("all").mkdir()
    for split, count in {"test": 1, "dev": 5, "validation": 3}.items():
        Path(f"all/{split}-00000.jsonl").write_text(count * Path(path).read_text())
    dataset = opened(Mmlu, path="all")
    assert len(dataset) == 1 and dataset.conversation(0)[0].messages[0]["content"].count("Answer:") == 6


@pytest.mark.parametrize(
    ("kind", "row", "words"),
    [
        (Gsm8k, {"question": "Q?", "answer": "many"}, "ends in 'many'"),
        (Gsm8k, {"question": "Q?", "answer": "2.400"}, "may mark thousands"),
        (Gsm8k, {"problem": "Q?", "answer": "3"}, "no 'question'"),
        (Mmlu, {"question": "Q?", "choices": list("wxyz"), "answer": 4}, "letter from A to D"),
        (Summaries, {"article": "News.", "highlights": " "}, "'highlights' is ' '"),
    ],
)
def test_a_bad_row_is_named(kind, row, words):
    with pytest.raises(loadstone.InputError, match=rf"q\.jsonl.*{words}"):
        opened(kind, path=write_lines("q.jsonl", row))


def test_rouge_worked_by_hand():
    row = {"instruction": {"llama": "Shorten: {input}!"}, "input": "A {long} text", "output": "Dogs bark. Cats sleep."}
    dataset = opened(Summaries, path=write_lines("s.jsonl", row))
    assert dataset.conversation(0)[0].messages[0]["content"] == "Shorten: A {long} text!"
    # Once stemmed, the four words are the same and two of the three pairs. Only two words are in the same order.
    expected = {"rouge1": 100, "rouge2": 200 / 3, "rougeL": 50, "rougeLsum": 100, "gen_len": 23}
    assert scored(dataset, [" Cat sleeps.  Dog barked. "]) == pytest.approx(expected)


def test_expected_text_in_a_file_of_prompts():
    rows = [{"prompt": "a", "expected": "Paris"}, {"prompt": "b", "expected": ["two", 2]}, {"prompt": "c"}]
    dataset = opened(PromptFile, path=write_lines("p.jsonl", *rows, {"prompt": "d", "expected": "no"}))
    assert scored(dataset, [" paris.\n", "2", "any", "not"])["exact_match"] == pytest.approx(200 / 3)
    assert [line.get("right") for line in lines_of("outputs.jsonl")] == [True, True, None, False]


def test_expected_text_as_tables_hold_it():
    rows = [{"prompt": "a", "expected": 4.0}, {"prompt": "b", "expected": '["Paris", "paris city"]'}]
    assert scored(opened(PromptFile, path=write_lines("p.jsonl", *rows)), ["4", "Paris"]) == {"exact_match": 100}
    with pytest.raises(loadstone.InputError, match="several turns"):
        opened(PromptFile, path=write_lines("p.jsonl", {"turns": ["hi", "Capital?"], "expected": "Paris"}))


def test_a_stop_is_no_part_of_the_scored_text():
    row = {"messages": [{"role": "user", "content": "Paris END junk"}], "stop": "END", "expected": "Paris"}
    (result,) = loadstone.run(
        {"model": ECHO, "dataset": {"path": write_lines("p.jsonl", row)}}, mode="accuracy"
    ).results
    assert result.accuracy["exact_match"] == 100


def test_a_server_is_compared_with_an_earlier_run_in_process():
    dataset = {"kind": "prompts", "path": write_lines("p.jsonl", "red", "green", "blue", "grün")}
    assert loadstone.run({"model": ECHO, "dataset": dataset}, mode="accuracy", out="before").valid

    def mostly_echo(body):
        yield delta(content=body["messages"][-1]["content"].replace("blue", "")) + finish("stop") + DONE

    write_lines("p.jsonl", "grün", "blue", "red", "green")
    with llm_server(mostly_echo) as server:
        config = {"dataset": dataset | {"agree_with": "before"}, "nodes": {"urls": server.chat, "max_in_flight": 2}}
        (result,) = loadstone.run(config, mode="accuracy", out="after").results
        assert (result.accuracy["agreement"], codes(result)) == (75, ["accuracy_floor"])
        assert server.bodies[-1]["temperature"] == 0
    (difference,) = lines_of("after/Offline/accuracy/differences.jsonl")
    assert (difference["earlier"], difference["text"], difference["place"][-9:]) == ("blue", "", "p.jsonl:2")

    with pytest.raises(loadstone.InputError, match="no reply to 1 of these 2 prompts"):
        opened(PromptFile, path=write_lines("p.jsonl", "red", "pink"), agree_with="before")
