"""The rows of rounds and benchmarks fit together."""

import re

import pytest

from loadstone.rules import benchmarks
from loadstone.rules.audits import COMPLIANCE_TESTS
from loadstone.rules.benchmarks import BENCHMARKS, benchmark_of_model, benchmarks_in
from loadstone.rules.rounds import LATEST_ROUND, ROUNDS, round_number


@pytest.mark.parametrize("name", ROUNDS)
def test_a_round_has_one_row_for_each_benchmark(name):
    assert len(benchmarks_in(name)) == sum(row.is_in_round(name) for row in benchmarks._ROWS)


@pytest.mark.parametrize("name", ROUNDS)
def test_the_config_and_the_checker_read_the_same_rows(name):
    for row in BENCHMARKS.values():
        if own := benchmarks_in(name).get(row.name):
            assert (own.samples, own.scores, own.audits, own.conf_name) == (
                row.samples,
                row.scores,
                row.audits,
                row.conf_name,
            )
        rounds = [benchmarks_in(each)[row.name] for each in ROUNDS if row.is_in_round(each)]
        assert any(each.closed_scenarios.keys() & {"edge", "datacenter"} for each in rounds)


def test_a_new_round_has_the_benchmarks_of_the_latest():
    assert max(ROUNDS, key=round_number) == LATEST_ROUND
    assert benchmarks_in("v10.0") == benchmarks_in(LATEST_ROUND) != benchmarks_in("v6.0")


def test_each_row_names_known_tests_and_can_find_its_scores():
    for row in benchmarks._ROWS:
        assert set(row.audits) <= set(COMPLIANCE_TESTS), row.name
        assert {re.compile(score.pattern).groups for score in row.scores} == {1}, row.name


@pytest.mark.parametrize("row", BENCHMARKS.values(), ids=BENCHMARKS)
def test_check_reads_the_accuracy_line_that_submit_writes(row):
    line = row.scores_line({"exact_match": 1, "wer": 8.75} | {score.name: 91.25 for score in row.scores}, total=3)
    assert all(score.values_in(line) == [91.25] for score in row.scores)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("whisper", "whisper"),
        ("llama3_1-8b", "llama3.1-8b"),
        ("ssd-resnet34", "retinanet"),
        ("mobilenet-qa", "bert-99"),
        ("mobilenet-v2", "resnet"),
        ("pruned-bert-99.9", "bert-99.9"),
        ("pruned-bert-99", "bert-99"),
        ("other", "other"),
    ],
)
def test_a_models_folder_stands_for_a_benchmark(model, expected):
    mapping = dict.fromkeys(["whisper", "llama3_1-8b", "mobilenet-qa"], "bert-99")
    assert benchmark_of_model(model, mapping, "v6.1") == expected
