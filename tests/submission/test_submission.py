import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import loadstone
from loadstone import InputError
from loadstone.analysis.compliance import speed_reasons
from support.runs import cli, codes, plugin, read_json, started, synthetic, wait_until, write_config
from support.submissions import STATED, labelled, rehearsal

# A run that is sized by a count alone cannot end too early, however fast the machine is.
COUNTED = {"Offline": {"min_duration": "0s", "min_queries": 80}}
STALLING_MODEL = """
import time
from pathlib import Path

import loadstone


class Stalling(loadstone.Model):
    def predict(self, batch):
        while Path("out/SingleStream/performance/mlperf_log_detail.txt").exists() and not Path("killed").exists():
            time.sleep(0.01)
        return batch
"""


def audited(config, test):
    return loadstone.audit(config | {"scenarios": COUNTED}, tests=[test]).results[-1]


def without_speed(result):
    """TEST01's comparison of speed is a timing, which a busy machine may fail."""
    return [code for code in codes(result) if code != "test01_speed"]


@pytest.mark.parametrize("nodes", [{}, {"local": 1}], ids=["local", "node"])
def test_an_honest_system_passes_test01(nodes):
    result = audited(labelled(nodes=nodes), "TEST01")
    assert (result.purpose, without_speed(result)) == ("TEST01", [])
    assert (result.audit["sampled"], result.audit["mismatched"]) == (result.counts.ok, 0)


@pytest.mark.full
@pytest.mark.alone
def test_a_system_that_caches_fails_test04():
    summary = loadstone.audit(labelled(model=plugin("Caching")), tests=["TEST04"], duration="400ms")
    assert codes(summary.results[-1]) == ["test04_faster"]


def test_test04_repeats_one_sample_and_is_judged_against_the_plain_run(monkeypatch):
    def as_if_cached(test, scenario, reference, score):
        return speed_reasons(test, scenario, reference, 2 * reference)

    monkeypatch.setattr("loadstone.procedures.audit.speed_reasons", as_if_cached)
    assert codes(audited(labelled(out="out"), "TEST04")) == ["test04_faster"]
    with np.load(max(Path("out/trials").glob("*/queries.npz"))) as records:
        assert (len(records["index"]), len(set(records["index"]))) == (80, 1)


@pytest.mark.parametrize(
    ("test", "scenario", "reference", "passing", "failing"),
    [
        ("TEST01", "Offline", 0.1, 0.091, 0.089),
        ("TEST01", "SingleStream", 1, 1.09, 1.11),
        ("TEST01", "SingleStream", 0.2, 0.239, 0.241),
        ("TEST01", "MultiStream", 1.6, 1.91, 1.93),
        ("TEST04", "Server", 100, 109, 111),
        ("TEST04", "MultiStream", 120, 101, 99),
    ],
)
def test_each_test_tolerates_its_own_change_of_speed(test, scenario, reference, passing, failing):
    assert [len(list(speed_reasons(test, scenario, reference, score))) for score in (passing, failing)] == [0, 1]


@pytest.mark.parametrize(("noise", "expected"), [(0, ["test01_mismatch"]), (0.001, [])], ids=["wrong", "rounding"])
def test_other_answers_when_timed_pass_test01_only_if_they_score_alike(noise, expected):
    config = labelled(model=plugin("TwoFaced", noise=noise), out="out")
    config["dataset"] |= {"expected": {"x": "y"}, "tolerance": 0.01}
    np.savez("d.npz", x=np.eye(8, dtype="f4"), y=np.eye(8))
    result = audited(config, "TEST01")
    assert (without_speed(result), result.audit["baseline"]["match"]) == (expected, 100)
    assert result.audit["mismatched"] == result.audit["sampled"]


def test_empty_replies_never_pass():
    assert without_speed(audited(synthetic(dataset=plugin("Silent")), "TEST01")) == ["test01_empty"]


def test_what_cannot_be_detected_is_asked_for():
    config = rehearsal()
    config["rules"]["division"], config["submission"]["category"] = "closed", "datacenter"
    with pytest.raises(InputError, match="closed only for edge systems"):
        loadstone.submit(config)
    np.savez("big.npz", x=np.ones((50000, 2), "f4"), label=np.zeros(50000, int))
    config |= {"submission": STATED, "dataset": {"kind": "npz", "path": "big.npz"}}
    with pytest.raises(InputError, match=r"submission\.derivation"):
        loadstone.submit(config)
    with pytest.raises(InputError, match=r"(?s)host_networking: \.\.\..*retraining: \.\.\.") as refusal:
        loadstone.submit(config, division="open")
    assert "cooling" not in str(refusal.value) and not Path("results").exists()
    with pytest.raises(InputError, match=r"cooling: \.\.\."):
        loadstone.submit(config, division="open", overrides={"submission.system.cooling": "..."})


def test_partial_data_is_only_a_rehearsal():
    with pytest.raises(InputError, match="needs --rehearsal"):
        loadstone.submit(rehearsal() | {"submission": STATED})


def test_a_dry_run_prints_the_plan_and_makes_no_tree():
    done = cli("submit", write_config(rehearsal()), "--division=closed", "--duration=1s", "--dry-run")
    assert done.returncode == 0 and not Path("rehearsal").exists()
    assert (
        len(re.findall(r"(?m)^  (Offline|SingleStream|MultiStream) (accuracy|performance|TEST0[14]): ", done.stderr))
        == 12
    )


@pytest.mark.full
def test_a_killed_submit_resumes_without_repeating_finished_runs():
    Path("stalling.py").write_text(STALLING_MODEL)
    config = write_config(rehearsal(model={"kind": "stalling.py:Stalling"}))
    command = ["submit", config, "--scenario=Offline", "--scenario=SingleStream", "--duration=0s", "--out=out"]
    with started(*command):
        wait_until(Path("out/SingleStream/performance/mlperf_log_detail.txt").exists)
    Path("killed").touch()
    finished = {path: path.read_bytes() for path in Path("out/Offline").glob("*/mlperf_log_detail.txt")}
    done = cli(*command)
    assert (done.returncode, done.stderr.count(": done, in")) == (0, 3)
    assert len(finished) == 2 and all(path.read_bytes() == log for path, log in finished.items())
    assert loadstone.check("rehearsal").checked == 2


def test_earlier_runs_are_adopted_only_where_they_belong():
    config = rehearsal(scenarios=COUNTED)
    loadstone.run(config, mode="both", out="earlier")
    with pytest.raises(InputError, match="used another model"):
        loadstone.submit(config, scenarios=["Offline"], adopt=["earlier"], overrides={"model.latency": "6ms"})
    assert loadstone.submit(config, scenarios=["Offline"], adopt=["earlier"]).valid
    (copied,) = Path("rehearsal").rglob("run_1/mlperf_log_detail.txt")
    assert copied.read_bytes() == Path("earlier/Offline/performance/mlperf_log_detail.txt").read_bytes()
    before = {file: file.read_bytes() for file in Path("results").glob("*/*.*")}
    with pytest.raises(InputError, match="holds results of another model"):
        loadstone.submit(config, scenarios=["Offline"], overrides={"model.latency": "6ms"})
    assert before and before == {file: file.read_bytes() for file in Path("results").glob("*/*.*")}


def datacenter_rehearsal(**sections):
    config = rehearsal(nodes={"local": 1}, **sections)
    config["rules"]["benchmark"], config["submission"] = (
        "bert-99",
        config["submission"] | {"category": "datacenter", "system_name": "net", "model_name": "qa"},
    )
    return config | {"dataset": plugin("Questions")}


@pytest.mark.full
def test_an_entry_over_nodes_shares_a_tree():
    loadstone.submit(rehearsal(scenarios=COUNTED), scenarios=["Offline"])
    assert loadstone.submit(datacenter_rehearsal(scenarios=COUNTED), scenarios=["Offline"]).valid
    assert read_json("rehearsal/open/Example/systems/net.json")["is_network"] == "true"
    summary = loadstone.check("rehearsal")
    assert {finding["code"] for finding in summary.findings} == {"rehearsal", "too_short", "sample_count"}
    assert summary.checked == 2


@pytest.mark.full
@pytest.mark.alone
def test_a_datacenter_entry_over_nodes_searches_and_shares_a_tree():
    loadstone.submit(rehearsal(), scenarios=["Offline"])
    config = datacenter_rehearsal(search={"max_qps": 150}, scenarios={"Server": {"latency_bound": "1s"}})
    summary = loadstone.submit(config, duration="300ms", overrides={"model.latency": "1ms", "search.max_qps": 400})
    assert summary.valid and summary.peak_qps == 400
    assert read_json("rehearsal/open/Example/systems/net.json")["is_network"] == "true"
    assert {finding["code"] for finding in loadstone.check("rehearsal").findings} <= {
        "rehearsal",
        "too_short",
        "sample_count",
    }
    assert loadstone.check("rehearsal").checked == 3


def edit_log(file, **values):
    entries = [json.loads(line.split(" ", 1)[1]) for line in file.read_text().splitlines()]
    entries = [
        entry | {"value": values.get(entry["key"], entry["value"]), "time_ms": values.get("time_ms", entry["time_ms"])}
        for entry in entries
    ]
    file.write_text("".join(f":::MLLOG {json.dumps(entry)}\n" for entry in entries))


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """A closed rehearsal, with its logs edited to the length and size of the real thing."""
    folder = tmp_path_factory.mktemp("good")
    config, tree = rehearsal(folder), folder / "tree"
    config["model"]["latency"] = "0.2ms"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("loadstone.procedures.audit.speed_reasons", lambda *scores: [])
        # Sized generously, so that no run of so few milliseconds can end early.
        config["scenarios"] = {
            name: {"min_duration": "0s", "min_queries": 700} for name in ("Offline", "SingleStream", "MultiStream")
        }
        assert loadstone.submit(config, division="closed", tree=tree, out=folder / "out").valid
    (tree / "NOT_SUBMITTABLE.md").unlink()
    sizes = dict.fromkeys(
        ["qsl_reported_total_count", "effective_accuracy_sample_count", "effective_performance_sample_count"], 50000
    )
    scores = dict.fromkeys(["result_samples_per_second", "early_stopping_latency_ss", "early_stopping_latency_ms"], 5e6)
    for file in tree.rglob("mlperf_log_detail.txt"):
        offline = {"effective_samples_per_query": 24576} if "Offline" in file.parts else {}
        edit_log(file, time_ms=600001, effective_min_duration_ms=600000, **sizes, **scores, **offline)
    return tree


def test_a_good_tree_passes_and_its_logs_are_cut_as_mlperf_cuts_them(good):
    assert (loadstone.check(good).findings, cli("check", good).returncode) == ([], 0)
    accuracy = good / "closed/Example/results/box/resnet/Offline/accuracy"
    full = (good.parent / "out/Offline/accuracy/mlperf_log_accuracy.json").read_bytes()
    assert (accuracy / "accuracy.txt").read_text().split() == [
        "accuracy=100.000%,",
        "good=8,",
        "total=8",
        f"hash={hashlib.sha256(full).hexdigest()}",
    ]
    cut = (accuracy.parent / "TEST01/accuracy/mlperf_log_accuracy.json").read_bytes()
    assert (len(cut), cut[4096:4103]) == (8199, b"\n\n...\n\n")


RUN = "performance/run_1/mlperf_log_detail.txt"
CORRUPTIONS = {
    "invalid": (RUN, lambda file: edit_log(file, result_validity="INVALID")),
    "too_short": (RUN, lambda file: edit_log(file, time_ms=40)),
    "seeds": (RUN, lambda file: edit_log(file, effective_schedule_rng_seed=1)),
    "log_error": (
        RUN,
        lambda file: file.write_text(file.read_text().replace('"is_error": false', '"is_error": true', 1)),
    ),
    "wrong_log": (RUN, lambda file: edit_log(file, effective_test_mode="AccuracyOnly")),
    "sample_count": (
        "accuracy/mlperf_log_detail.txt",
        lambda file: edit_log(file, effective_accuracy_sample_count=500),
    ),
    "hash": ("accuracy/accuracy.txt", lambda file: file.write_text("accuracy=77.000%, good=1, total=2\n")),
    "metric": ("accuracy/accuracy.txt", lambda file: file.write_text(file.read_text().replace("accuracy=", "acc="))),
    "accuracy": ("accuracy/accuracy.txt", lambda file: file.write_text(file.read_text().replace("100.000", "70.000"))),
    "not_truncated": ("accuracy/mlperf_log_accuracy.json", lambda file: file.write_text("qsl_idx" * 9999)),
    "missing_file": ("user.conf", lambda file: file.write_text("")),
    "stray_file": ("performance/run_1/notes.txt", lambda file: file.write_text("x")),
    "audit": (f"TEST04/{RUN}", lambda file: edit_log(file, result_samples_per_second=9e6)),
    "audit settings": (f"TEST01/{RUN}", lambda file: edit_log(file, effective_accuracy_log_sampling_target=0)),
    "missing_scenario": ("../MultiStream", shutil.rmtree),
    "unreadable": ("measurements.json", lambda file: file.write_text("[1")),
    "system": (
        "../../../../systems/box.json",
        lambda file: file.write_text(json.dumps(read_json(file) | {"cooling": ""})),
    ),
    "empty": ("../../../../../../closed", lambda folder: shutil.rmtree(folder.resolve())),
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_each_corruption_is_caught(good, name):
    shutil.copytree(good, "tree")
    path, corrupt = CORRUPTIONS[name]
    corrupt(Path("tree/closed/Example/results/box/resnet/Offline", path))
    (finding,) = loadstone.check("tree").findings
    assert finding["code"] == name.split()[0] and finding["fix"]


def test_a_folder_that_is_no_tree_is_not_told_to_lose_its_contents():
    Path("results/Offline").mkdir(parents=True)
    assert [finding["code"] for finding in loadstone.check("results").findings] == ["empty"]


def test_the_official_checker_must_accept_every_result(good):
    Path("checker.py").write_text("print('Results=2, NoResults=0')")
    assert "accepted 2 results, of 3" in cli("check", good, "--checker", "checker.py").stdout
