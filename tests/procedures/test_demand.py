import pytest

import loadstone
from loadstone import InputError
from loadstone.analysis.demand import find_need, next_count
from support.runs import synthetic


def rows(**rates):
    return [{"nodes": int(name[1:]), "throughput": rate, "too_high_qps": 1.1 * rate} for name, rate in rates.items()]


@pytest.mark.parametrize(
    ("measured", "demand", "count"),
    [
        (rows(n1=100, n2=200, n4=400, n8=800), 550, 6),
        (rows(n4=400, n6=600), 550, 5),
        (rows(n5=500, n6=600), 550, None),
        (rows(n4=400), 150, 2),
        (rows(n1=100), 50, None),
        (rows(n1=100, n2=200), 900, None),
    ],
)
def test_counts_are_measured_until_the_answer_has_a_neighbour_that_fails(measured, demand, count):
    assert next_count(measured, demand) == count


@pytest.mark.parametrize(
    ("measured", "demand", "nodes", "is_measured"),
    [
        (rows(n1=100, n2=200), 200, 2, True),
        (rows(n1=100, n2=200), 1000, 10, False),
        (rows(n1=100, n2=196), 980, 10, False),
        (rows(n1=100, n2=150), 400, 7, False),
        (rows(n1=100, n2=105), 400, None, False),
    ],
)
def test_an_extrapolation_goes_by_what_further_nodes_add(measured, demand, nodes, is_measured):
    need = find_need(measured, demand)
    assert (need.nodes, need.measured) == (nodes, is_measured)


def test_an_extrapolated_answer_says_so_and_has_its_cost():
    config = synthetic("20ms", nodes={"local": 1}, cost={"per_hour": 2})
    summary = loadstone.scale(config, scenario="Offline", demand=1000)
    nodes = summary.nodes_needed
    assert nodes > 20 and summary.nodes_needed_with_spare == nodes + 1 and "extrapolated" in summary.conclusion
    assert summary.cost_per_million["samples"] == pytest.approx(2 * nodes / 3.6)


@pytest.mark.full
@pytest.mark.alone
def test_a_demand_is_met_by_a_measured_number_of_nodes():
    config = synthetic("10ms", nodes={"local": 4}, search={"max_trials": 8})
    summary = loadstone.scale(config, demand=210, percentile=90, duration="2s", counts=[1, 4])
    assert (summary.nodes_needed, summary.basis) == (3, "measured")
    assert [row["nodes"] for row in summary.scaling] == [1, 2, 3, 4]


@pytest.mark.full
@pytest.mark.alone
def test_repeated_searches_quote_the_lowest_peak():
    summary = loadstone.search(synthetic("2ms"), percentile=90, duration="1s", repeats=2, max_trials=8, out="out")
    assert len(summary.peaks_qps) == 2 and summary.peak_qps == min(summary.peaks_qps) <= 500
    (promoted,) = [result for result in summary.results if result.folder.name == "performance"]
    assert promoted.settings["qps"] == summary.peak_qps
    assert loadstone.compare("out", "out").changes[0]["noise_from"] == "repeats"


def test_a_scenario_that_cannot_scale_is_refused():
    with pytest.raises(InputError, match="one query at a time"):
        loadstone.scale(synthetic(nodes={"local": 2}), scenario="SingleStream")


def test_a_count_with_no_confirmed_rate_says_why():
    config = synthetic("20ms", nodes={"local": 1}, scenarios={"Server": {"latency_bound": "5ms"}})
    summary = loadstone.scale(config, scenario="Server", demand=10, duration="1s")
    (slowest,) = summary.results
    assert (summary.valid, summary.nodes_needed) == (False, None)
    assert summary.conclusion.startswith("No rate was confirmed on 1 of the nodes")
    assert "in 2 trials down to" in summary.conclusion and summary.conclusion.endswith(str(slowest.reasons[0]))
