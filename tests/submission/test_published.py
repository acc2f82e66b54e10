"""`check` on published results and edits of them. MLCommons' checker gives each expected verdict, unless noted."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import loadstone
from support.runs import read_json

SYSTEM = "HPE_PROLIANT_DL145_RTX_PRO_4500_PCIE_32GBx1_TRT_TRT"
HOME = Path("tree/closed/HPE")
RESNET = HOME / "results" / SYSTEM / "resnet"
RUN, ACCURACY = "performance/run_1/mlperf_log_detail.txt", "accuracy/mlperf_log_detail.txt"
FIRST_TOKEN = "result_first_token_99.00_percentile_latency_ns"
PER_TOKEN = "result_time_per_output_token_99.00_percentile_ns"


@pytest.fixture
def tree(published):
    """One of its two systems."""
    shutil.copytree(published, "tree", ignore=shutil.ignore_patterns("*DL380*"))


def codes(kind="findings"):
    return sorted({finding["code"] for finding in loadstone.check("tree").answer[kind]})


def set_values(file, **values):
    entries = [json.loads(line.split(" ", 1)[1]) for line in file.read_text().splitlines()]
    entries = [entry for entry in entries if entry["key"] not in values]
    entries += [entries[0] | {"key": key, "value": value} for key, value in values.items()]
    file.write_text("".join(f":::MLLOG {json.dumps(entry)}\n" for entry in entries))


def describe(**fields):
    file = HOME / f"systems/{SYSTEM}.json"
    file.write_text(json.dumps(read_json(file) | fields))


def move_to_open():
    describe(division="open")
    Path("tree/closed").rename("tree/open")


def set_score(folder, line):
    (folder / "accuracy/accuracy.txt").write_text(f"{line}\nhash={'0' * 64}\n")


def as_bert(line='{"exact_match": 83.1, "f1": 90.9}'):
    shutil.rmtree(RESNET / "MultiStream")
    model = RESNET.rename(RESNET.with_name("bert-99"))
    for file in model.rglob("mlperf_log_detail.txt"):
        set_values(file, qsl_reported_total_count=10833, effective_performance_sample_count=10833)
    for folder in model.iterdir():
        set_score(folder, line)


def as_gpt_oss():
    """Offline and Server, timed on 6,396 samples and scored on 4,395."""
    describe(system_type="datacenter")
    shutil.rmtree(RESNET / "MultiStream")
    model = RESNET.rename(RESNET.with_name("gpt-oss-120b"))
    server = (model / "SingleStream").rename(model / "Server")
    summary = server / "performance/run_1/mlperf_log_summary.txt"
    summary.write_text(summary.read_text().replace("SingleStream", "Server"))
    set_values(server / ACCURACY, effective_scenario="Server")
    times = {FIRST_TOKEN: 2.5e9, PER_TOKEN: 5e7, "effective_target_latency_percentile": 0.99}
    set_values(server / RUN, effective_scenario="Server", result_completed_samples_per_sec=9, **times)
    for folder in model.iterdir():
        sizes = {"qsl_reported_total_count": 6396, "effective_performance_sample_count": 6396}
        set_values(folder / RUN, requested_use_token_latencies=True, **sizes)
        set_values(folder / ACCURACY, qsl_reported_total_count=4395)
        set_score(folder, "'exact_match': 83.0")
        for test, name in (("TEST07", "verify_accuracy.txt"), ("TEST09", "verify_output_len.txt")):
            (folder / test).mkdir()
            (folder / test / name).write_text("TEST PASS\n")
    return model


def test_the_published_results_are_accepted(published):
    summary = loadstone.check(published)
    assert (summary.valid, summary.findings, summary.warnings) == (True, [], [])
    assert summary.conclusion == "Loadstone found no faults in 6 v6.0 results."


def test_a_log_with_no_accuracy_count_is_judged_by_its_data_set(tree):
    set_values(RESNET / "Offline" / ACCURACY, qsl_reported_total_count=500)
    assert "It covers 500 samples, not 50,000." in [finding["message"] for finding in loadstone.check("tree").findings]


@pytest.mark.parametrize(
    ("system_type", "resnet", "bert"),
    [
        ("datacenter,edge", ["missing_scenario"], []),
        ("edge,datacenter", ["missing_scenario"], []),
        ("datacenter", ["category"], ["category"]),
        ("Edge", ["system"], ["system"]),
        ("datacenter, edge", ["system"], ["system"]),
    ],
)
def test_each_type_of_system_has_its_own_closed_scenarios(tree, system_type, resnet, bert):
    describe(system_type=system_type)
    assert codes() == resnet
    as_bert()
    assert codes() == bert


@pytest.mark.parametrize(("system_type", "expected"), [("datacenter,edge", []), ("datacenter", ["wrong_log"])])
def test_any_edge_system_may_derive_a_scenario(tree, system_type, expected):
    shutil.rmtree(RESNET / "Offline")
    shutil.copytree(RESNET / "SingleStream", RESNET / "Offline")
    describe(system_type=system_type)
    move_to_open()
    assert codes() == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{'exact_match': 83.1, 'f1': 90.9}", []),
        ('{"exact_match":83.1,   "f1":90.9}', []),
        ("{'exact_match': 83.1, 'f1': 89.9}", ["accuracy"]),
        ('{"f1": 90.9, "exact_match": 83.1}', ["metric"]),
    ],
)
def test_f1_is_read_in_either_quotes(tree, line, expected):
    as_bert(line)
    assert codes() == expected


@pytest.mark.parametrize(("seed", "words"), [(6023615788873153749, "v5.0, an unsupported"), (7, "round is unknown")])
def test_another_round_is_said_once(tree, seed, words):
    for file in RESNET.glob(f"*/{RUN}"):
        set_values(file, effective_qsl_rng_seed=seed)
    summary = loadstone.check("tree")
    (finding,) = summary.findings
    assert not summary.valid and words in finding["message"] and "v6.1" not in summary.conclusion


def test_one_run_of_another_round_does_not_set_the_trees(tree):
    set_values(RESNET / "MultiStream" / RUN, effective_qsl_rng_seed=2085463073848966840)
    (finding,) = loadstone.check("tree").findings
    assert finding["code"] == "seeds" and "MultiStream" in finding["path"]


GPT_OSS_EDITS = {
    "none": (lambda model: None, []),
    "floor": (lambda model: set_score(model / "Server", "'exact_match': 82.2"), ["accuracy"]),
    "count": (lambda model: set_values(model / "Server" / ACCURACY, qsl_reported_total_count=6396), ["sample_count"]),
    "first token": (lambda model: set_values(model / "Server" / RUN, **{FIRST_TOKEN: 3.1e9}), ["latency"]),
    "untimed": (lambda model: set_values(model / "Offline" / RUN, requested_use_token_latencies=False), ["settings"]),
    "audit": (lambda model: (model / "Server/TEST09/verify_output_len.txt").write_text("TEST FAIL"), ["audit"]),
    "no server": (lambda model: shutil.rmtree(model / "Server"), ["missing_scenario"]),
    "name": (lambda model: model.rename(model.with_name("my-resnet18")), ["unknown_model"]),
    # MLCommons' checker would hold it only to Server's bounds.
    "interactive": (lambda model: (model / "Server").rename(model / "Interactive"), ["latency"]),
}


@pytest.mark.parametrize("name", GPT_OSS_EDITS)
def test_another_benchmark_is_held_to_its_own_rules(tree, name):
    edit, expected = GPT_OSS_EDITS[name]
    edit(as_gpt_oss())
    assert codes() == expected


def test_the_habits_of_published_trees_are_only_warnings(tree):
    (RESNET / "Offline/performance/run_1/metadata.json").write_text("{}")
    (HOME / "src").rename(HOME / "code")
    (HOME / "src").symlink_to("code")
    (HOME / "code/.clang-format").touch()
    shutil.rmtree(HOME / "documentation")
    describe(host_networking_topology=" ")
    set_values(RESNET / "Offline" / ACCURACY, loadgen_version="6.0.9")
    assert (codes(), codes("warnings")) == ([], ["missing_file", "stray_file", "system", "unpaired"])


def test_runs_under_a_forgotten_audit_config_are_refused_only_in_the_closed_division(tree):
    sampled = {"effective_accuracy_log_rng_seed": 7, "effective_accuracy_log_sampling_target": 4096}
    for log in (RUN, ACCURACY):
        set_values(RESNET / "Offline" / log, effective_test_mode="PerformanceOnly", **sampled)
    assert codes() == ["audit", "wrong_log"]
    move_to_open()
    assert (codes(), codes("warnings")) == ([], ["audit", "wrong_log"])


REFUSED_EDITS = {
    "stray_file": lambda: (RESNET / "Offline/TEST01/performance/run_1/metadata.json").write_text("{}"),
    "system": lambda: describe(is_network="true"),
    "layout": lambda: shutil.copytree(RESNET / "SingleStream", RESNET / "single-stream"),
    # MLCommons' checker lets this one through.
    "audit": lambda: set_values(RESNET / "Offline" / RUN, effective_performance_issue_same=True),
}


@pytest.mark.parametrize("code", REFUSED_EDITS)
def test_what_looks_like_those_habits_is_refused(tree, code):
    REFUSED_EDITS[code]()
    assert code in codes()


def test_a_log_of_two_runs_is_refused(tree):
    text = (file := RESNET / "Offline" / RUN).read_text()
    file.write_text(text + text.replace('"VALID"', '"INVALID"'))
    assert codes() == ["log_error"]


@pytest.mark.parametrize("name", ["my weights", ".weights"])
def test_a_file_that_is_too_large_is_refused_whatever_its_name(tree, name):
    with (HOME / "src" / name).open("wb") as file:
        file.truncate(51 << 20)
    assert codes() == ["stray_file"]


@pytest.mark.parametrize(("place", "expected"), [(HOME / "src/kept", []), (Path("kept"), ["stray_file"])])
def test_a_linked_result_must_be_in_the_tree(tree, place, expected):
    RESNET.rename(place)
    RESNET.symlink_to(place.absolute())
    assert codes() == expected


def write_endpoints_result(
    scenario, latency=1e9, samples=48289, score=0.79, seed=16159082839903944936, model="qwen3-vl-235b-a22b", **report
):
    folder = RESNET.with_name(model) / scenario
    for name in ("performance", "accuracy"):
        (folder / name).mkdir(parents=True)
    for name in ("README.md", "measurements.json"):
        shutil.copy(RESNET / "Offline" / name, folder)
    runtime = {"min_duration_ms": 600000, "scheduler_random_seed": seed, "dataloader_random_seed": 2747215439041700203}
    config = {"type": "offline" if scenario == "Offline" else "online", "settings": {"runtime": runtime}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    tail = {"early_stopping_percentiles": {"99.0": latency}}
    summary = {"n_samples_issued": 96578, "n_samples_failed": 0, "duration_ns": 7e11, "qps": 138, "latency": tail}
    (folder / "performance/result_summary.json").write_text(json.dumps(summary | report))
    scores = [{"score": score, "total_samples": samples, "dataset_type": "accuracy"}]
    (folder / "accuracy/accuracy_results.json").write_text(json.dumps({"accuracy_scores": scores}))


@pytest.mark.parametrize(
    ("scenario", "changes", "expected"),
    [
        ("Server", {"latency": 11e9}, []),
        ("Interactive", {"samples": 8000, "score": 0.78}, []),
        ("Interactive", {"samples": 8000, "latency": 2e9}, ["latency"]),
        ("Server", {"score": 0.78}, ["accuracy"]),
        ("Server", {"samples": 8000}, ["sample_count"]),
        ("Server", {"seed": 42}, ["seeds"]),
        ("Server", {"n_samples_failed": 3}, ["invalid"]),
        ("Server", {"duration_ns": 220e9}, []),
        ("Server", {"latency": 10**400}, ["latency"]),
    ],
)
def test_a_result_of_the_endpoints_client_is_checked_from_its_reports(tree, scenario, changes, expected):
    describe(system_type="datacenter")
    write_endpoints_result("Offline")
    write_endpoints_result(scenario, **changes)
    shutil.rmtree(RESNET)
    assert codes() == expected


@pytest.mark.parametrize(("scenario", "expected"), [("Server", []), ("Interactive", ["latency"])])
def test_an_open_endpoints_result_has_its_own_scenarios_token_bounds(tree, scenario, expected):
    first_token, per_token = ({"early_stopping_percentiles": {"99.0": time}} for time in (1.8e9, 1e7))
    write_endpoints_result(scenario, samples=4388, model="deepseek-r1", ttft=first_token, tpot=per_token)
    shutil.rmtree(RESNET)
    move_to_open()
    assert codes() == expected
