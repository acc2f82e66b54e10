"""Folders that hold only LoadGen's logs."""

import re
import shutil
from pathlib import Path

import pytest

import loadstone
from loadstone import InputError
from support.runs import synthetic

DL145 = Path("closed/HPE/results/HPE_PROLIANT_DL145_RTX_PRO_4500_PCIE_32GBx1_TRT_TRT/resnet")


def test_published_results_open_with_their_own_scores(published):
    summary = loadstone.load(published / DL145)
    assert summary.valid and len(summary.results) == 6
    for result in summary.results:
        if result.mode == "accuracy":
            assert f"accuracy={result.accuracy['top1']:.3f}%" in (result.folder / "accuracy.txt").read_text()
        else:
            told = (result.folder / "mlperf_log_summary.txt").read_text()
            stated = re.search(r"(?:Samples per second|percentile estimate) ?: ([\d.]+)", told)[1]
            assert result.score.value * (1e6 if result.score.unit == "ms" else 1) == pytest.approx(float(stated))
    page = loadstone.report(published / DL145).read_text()
    assert "resnet answered 19,211 samples a second" in page and "RTX PRO 4500" in page


def test_a_run_is_set_beside_a_published_one(published):
    ours = loadstone.run(synthetic(), out="ours").results[0].score.value
    summary = loadstone.compare(published / DL145 / "Offline/performance/run_1", "ours")
    assert [(change["baseline"], change["value"]) for change in summary.changes] == [(19210.7, ours)]
    assert summary.differences["Offline.min_duration_s"] == [600, 0.2] and "machine.cpu.model" in summary.differences


def test_our_own_logs_alone_give_the_same_figures():
    server = {"min_duration": "100ms", "qps": 300, "percentile": 90, "latency_bound": "5s"}
    (ours,) = loadstone.run(synthetic(scenarios={"Server": server}), out="ours").results
    shutil.copytree(ours.folder, "logs", ignore=shutil.ignore_patterns("result.json", "queries.npz"))
    (read,) = loadstone.load("logs").results
    assert (read.score, read.latency_ms, read.counts) == (ours.score, ours.latency_ms, ours.counts)
    assert read.settings.items() <= ours.settings.items()
    log = Path("logs/mlperf_log_detail.txt")
    log.write_text(log.read_text().partition("result_validity")[0])
    assert not loadstone.load("logs").valid
    log.write_text("")
    with pytest.raises(InputError, match="names no scenario"):
        loadstone.report("logs")


def test_several_systems_are_not_taken_for_repeats(published):
    with pytest.raises(InputError, match=r"logs of 2 runs\. Name one"):
        loadstone.load(published)


def test_a_models_folder_that_was_copied_out_keeps_its_accuracy_or_says_why_not(published):
    def scored(name):
        return loadstone.load(shutil.copytree(published / DL145 / "Offline/accuracy", f"{name}/Offline/accuracy"))

    assert scored("resnet").results[0].accuracy == {"top1": 76.138}
    assert "No accuracy was read" in scored("theirs").results[0].warnings[-1]


def test_a_log_that_says_valid_and_has_no_score_is_invalid(published):
    shutil.copytree(published / DL145 / "Offline/performance/run_1", "logs")
    log = Path("logs/mlperf_log_detail.txt")
    log.write_text(re.sub(r".*result_samples_per_second.*\n", "", log.read_text()))
    (result,) = loadstone.load("logs").results
    assert not result.valid and "no score for Offline" in result.reasons[0].message
