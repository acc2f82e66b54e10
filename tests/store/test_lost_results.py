"""A finished result outlives every later command, unless a whole new one takes its place."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import loadstone
from loadstone import InputError, RunError
from loadstone.analysis.verdict import judge
from loadstone.store.destination import check_destination
from loadstone.store.folder import ResultFolder
from loadstone.store.layout import own_files
from loadstone.store.saved import read_records, read_saved
from support.runs import (
    FORMAT_1,
    LOADSTONE,
    cli,
    codes,
    plugin,
    read_json,
    started,
    synthetic,
    wait_until,
    write_config,
)
from support.submissions import rehearsal

OLD, OUT = FORMAT_1, Path("out")
MINE = [
    "notes.txt",
    "tuned.yaml",
    "SingleStream/notes.txt",
    "SingleStream/performance/notes.txt",
    "SingleStream/accuracy/plots/result.json",
    "SingleStream/performance.bak/result.json",
    "Offline/performance/notes.txt",
    "trials/001/notes.txt",
]
COMMANDS = {
    "run": ["--scenario=Offline", "--scenario=SingleStream", "--duration=200ms"],
    "sweep": ["--qps=[100,200]", "--requests=20"],
    "search": ["--latency-bound=1s", "--percentile=90", "--duration=300ms", "--max-qps=300", "--max-trials=3"],
    "scale": ["--set=nodes.local=1", "--duration=200ms"],
}


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def old_result():
    """A folder from the first release, among the user's files."""
    shutil.copytree(OLD, OUT)
    for name in MINE:
        (OUT / name).parent.mkdir(parents=True, exist_ok=True)
        (OUT / name).write_text("mine")
    return contents(OUT)


def is_kept(before, folder=OUT):
    return before.items() <= contents(folder).items()


def mine_are_kept(folder=OUT):
    return is_kept(dict.fromkeys(MINE, b"mine"), folder)


def listed(folder):
    """What summary.json names, read without Loadstone."""
    files = [Path(folder, name) for name in read_json(Path(folder, "summary.json"))["results"]]
    return [(file.read_bytes(), file.with_name("queries.npz").read_bytes()) for file in files]


@contextmanager
def each_step(folder):
    """Copies of the folder as a kill would leave it, before each change to its names and after the last."""
    copies, copying = [], []

    def copy():
        if not copying:
            copying.append(True)
            copies.append(shutil.copytree(folder, Path(f"step-{len(copies)}", folder), symlinks=True))
            copying.clear()

    def watched(change):
        return lambda *arguments, **options: copy() or change(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "link", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield copies
    copy()


def new_result():
    """An overwrite that has only to finish."""
    results = ResultFolder("sweep", OUT, "new", overwrite=True)
    results.write_context({"new": True}, {"new": True})
    timed = read_saved(OLD).summary.results[1].model_copy(update={"warnings": ["new"]})
    records = {name: column[:9] for name, column in read_records(OLD / "SingleStream/performance").items()}
    for folder in (results.scenario_folder("SingleStream", "performance"), results.trial_folder()):
        folder.mkdir(parents=True)
        results.add(results.file_trial(folder, timed, records), folder)
    return results


def refuse(number):
    def call(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return call


@pytest.mark.parametrize("links", [True, pytest.param(False, marks=pytest.mark.full)], ids=["hard links", "copies"])
def test_a_kill_at_any_step_of_the_swap_leaves_one_whole_result(links, monkeypatch):
    if not links:
        monkeypatch.setattr(os, "link", refuse(errno.EPERM))
    before, results = old_result(), new_result()
    new = listed(results.path)
    with each_step(OUT) as steps:
        results.finish(True, "new", {})
    after, seen = contents(OUT), []
    assert after.keys() - set(MINE) == {"summary.json", "config.yaml", "system.json"} | {
        f"{folder}/{name}"
        for folder in ("SingleStream/performance", "trials/001")
        for name in ("result.json", "queries.npz")
    }
    for step in steps:
        saved = read_saved(step)
        seen.append(is_new := saved.summary.command == "sweep")
        assert listed(step) == (new if is_new else listed(OLD))
        assert ("new" in saved.system, saved.config == "new: true\n", mine_are_kept(step)) == (is_new, is_new, True)
        with pytest.raises(InputError, match="already holds results"):
            check_destination(step, overwrite=False)
        assert is_kept(after if is_new else before, step)
        assert (step / "SingleStream/accuracy/result.json").exists() != is_new
        assert not list(step.rglob("*.kept-*"))
    assert seen == sorted(seen) and not seen[0] and sum(seen) > 10


def test_a_disk_that_fills_during_the_swap_leaves_the_new_result_readable(monkeypatch):
    old_result()
    results = new_result()
    new = listed(results.path)
    monkeypatch.setattr(os, "link", refuse(errno.ENOSPC))
    monkeypatch.setattr(shutil, "copy2", refuse(errno.ENOSPC))
    with pytest.raises(RunError, match="No space left"):
        results.finish(True, "new", {})
    assert (listed(OUT), read_saved(OUT).system) == (new, {"new": True})


@pytest.fixture
def ctrl_c():
    """Presses it. A shell's background job starts with that signal ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, handler)


def test_a_signal_waits_until_the_result_is_in_place(ctrl_c):
    old_result()
    with pytest.raises(KeyboardInterrupt):
        new_result().finish(True, "new", {}, report=lambda folder: ctrl_c())
    assert read_json("out/summary.json")["results"][0] == "SingleStream/performance/result.json"
    assert not list(OUT.glob(".*"))


def test_a_signal_while_a_finished_trial_is_judged_does_not_lose_it(monkeypatch, ctrl_c):
    def judged(evidence, records):
        if not evidence.expectations.purpose:
            ctrl_c()
        return judge(evidence, records)

    monkeypatch.setattr("loadstone.supervisor.runner.judge", judged)
    with pytest.raises(KeyboardInterrupt):
        loadstone.run(synthetic(), mode="accuracy", out=OUT)
    (result,) = read_saved(OUT).summary.results
    assert (result.valid, result.counts.ok) == (True, 50)


def test_links_and_files_in_the_way_are_kept_and_never_followed():
    shutil.copytree(OLD, OUT)
    Path("elsewhere/001").mkdir(parents=True)
    Path("elsewhere/001/result.json").write_text("mine")
    for name in ("trials", "Server"):
        (OUT / name).symlink_to("../elsewhere")
    (OUT / "sweep.csv").write_text("mine")
    results = new_result()
    results.write_file("sweep.csv", "new")
    results.finish(True, "new", {})
    assert contents("elsewhere") == {"001/result.json": b"mine"}
    assert [path.name for path in sorted(OUT.iterdir()) if path.is_symlink()] == ["Server", "trials.kept-1"]
    assert [(OUT / name).read_text() for name in ("sweep.csv", "sweep.csv.kept-1")] == ["new", "mine"]


def test_an_overwrite_replaces_all_that_is_ours_and_nothing_else():
    old_result()
    loadstone.report(OUT, csv=True)
    OUT.rename("real")
    OUT.symlink_to("real")
    # It finishes, and with a verdict of invalid.
    config = synthetic("2ms", scenarios={"Offline": {"min_duration": "10s", "expected_qps": 0.1, "min_queries": 1}})
    summary = loadstone.run(config, out=OUT, overwrite=True, duration="1s")
    assert (summary.valid, summary.folder.name, OUT.is_symlink(), mine_are_kept()) == (False, "out", True, True)
    assert set(contents(OUT)) - {file.as_posix() for file in own_files(OUT, "run")} == set(MINE)
    assert not list(OUT.glob("SingleStream/*/queries.*")) and ".partial" not in (OUT / "report.html").read_text()


def test_an_overwrite_that_times_nothing_keeps_the_old_result_and_names_the_new():
    before = old_result()
    done = cli("run", write_config(synthetic(model=plugin("Faulty", fault="raise"))), "--out=out", "--overwrite")
    assert (done.returncode, "Nothing could be timed" in done.stderr, is_kept(before)) == (3, True, True)
    assert f"The earlier result stays in {OUT.absolute()}." in done.stderr and "out/.partial-1/out" in done.stderr
    assert codes(read_saved(OUT / ".partial-1/out").summary.results[0]) == ["failed_samples"]


@pytest.mark.full
def test_a_sweep_in_which_every_request_fails_keeps_the_old_result(monkeypatch):
    before, commit = old_result(), ResultFolder.commit
    # The model works until the plan is accepted.
    monkeypatch.setattr(ResultFolder, "commit", lambda results: Path("armed").touch() or commit(results))
    config = synthetic(model=plugin("Faulty", fault="raise", armed_by="armed"))
    summary = loadstone.sweep(config, qps=[50, 100], requests=5, out=OUT, overwrite=True)
    assert [point.counts.ok for point in summary.results] == [0, 0]
    assert (summary.folder, is_kept(before)) == (OUT.absolute() / ".partial-1/out", True)


@pytest.mark.full
def test_a_refused_scale_changes_nothing():
    before = old_result()
    config = synthetic(nodes={"local": 1}, scenarios={"Offline": {"min_duration": "2s", "max_duration": "2.1s"}})
    with pytest.raises(InputError, match="max_duration"):
        loadstone.scale(config, out=OUT, overwrite=True)
    assert contents(OUT) == before


@pytest.mark.full
def test_an_overwrite_that_fills_the_disk_keeps_the_old_result():
    if subprocess.run("unshare -rm mount -t tmpfs none .", shell=True, capture_output=True).returncode:
        pytest.skip("a small private disk needs Linux user namespaces")
    before = old_result()
    dataset = {"kind": "synthetic", "count": 2000, "inputs": {"x": {"shape": [4000]}}}
    config = write_config(synthetic("20ms", dataset=dataset, mode="accuracy"))
    script = f"""mkdir disk && mount -t tmpfs -o size=2m none disk && cp -r out disk
        {LOADSTONE} run {config} --out disk/out --overwrite; code=$?
        cp -r disk/out after; exit $code"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, "is full" in done.stderr, is_kept(before, "after")) == (3, True, True), done.stderr


def test_a_result_that_the_first_release_set_aside_is_read_and_put_back():
    before = old_result()
    OUT.rename("aside")
    (OUT / "trials/001").mkdir(parents=True)
    Path("aside").rename(OUT / ".replaced")
    (OUT / "trials/001/result.json").write_text("{}")
    (OUT / "summary.json").write_text(
        json.dumps({"format_version": 1, "command": "run", "valid": False, "results": []})
    )
    with each_step(OUT) as steps:
        check_destination(OUT, overwrite=True)
    assert contents(OUT) == before
    for step in steps:
        assert read_saved(step).summary.results == read_saved(OLD).summary.results
        check_destination(step, overwrite=True)
        assert is_kept(before, step)


def test_a_folder_has_one_command_at_a_time():
    first = ResultFolder("run", OUT, "first")
    for command in (
        lambda: loadstone.run(synthetic(), out=OUT, overwrite=True),
        lambda: loadstone.compare(OLD, OLD, out=OUT.absolute(), overwrite=True),
    ):
        with pytest.raises(InputError, match="another Loadstone command is writing to"):
            command()
    assert first.finish(True, "first", {}).folder == OUT


def test_a_slow_command_does_not_replace_a_result_that_came_after_its_check():
    check_destination(OUT, overwrite=False)
    before = old_result()
    with pytest.raises(InputError, match="already holds results"):
        ResultFolder("compare", OUT, "compare")
    assert contents(OUT) == before


@pytest.mark.full
def test_of_two_commands_started_together_one_is_refused():
    command = ["run", "synthetic", "--scenario=Offline", "--duration=1s", "--out=out"]
    with started(*command, "--set=model.latency=5ms") as fast, started(*command, "--set=model.latency=50ms") as slow:
        for process in (fast, slow):
            process.communicate(timeout=120)
    assert [fast.returncode, slow.returncode].count(2) == 1
    assert ("latency: 50ms" in (OUT / "config.yaml").read_text()) == (fast.returncode == 2)


def test_a_repeat_that_fails_is_filed_beside_the_finished_result():
    Path("tiring.py").write_text(
        "import pathlib, loadstone\n"
        "class Tiring(loadstone.Model):\n"
        "    def resources(self):\n"
        "        return loadstone.Resources(parallel=True)\n"
        "    def predict(self, batch):\n"
        "        if 'SingleStream' in pathlib.Path('out/summary.json').read_text():\n"
        "            raise ValueError('tired')\n"
        "        return batch\n"
    )
    config = synthetic(model={"kind": "tiring.py:Tiring"}, engine={"instances": "auto", "max_batch": "auto"})
    summary = loadstone.run(config, scenarios=["Offline", "SingleStream"], duration="0s", repeats=2, out=OUT)
    (first, place), _, (repeat, beside) = read_saved(OUT).each()
    assert (place, first.status, first.counts.failed) == (OUT / "Offline/performance", "complete", 0)
    assert (beside.parent, codes(repeat), summary.valid) == (OUT / "trials", ["failed_samples"], False)


@pytest.mark.full
def test_a_finished_submission_outlives_stopped_commands_and_each_step_of_its_replacement():
    config = write_config(rehearsal())
    command = ["submit", config, "--scenario=Offline", "--out=out"]
    assert cli(*command).returncode == 0
    (scenario,) = Path("rehearsal").glob("*/*/results/*/*/Offline")
    (scenario / "notes.txt").write_text("mine")
    before, tree = contents(OUT), contents("rehearsal")
    for flags, sign in (
        (["--overwrite"], ".partial-1/out/Offline/performance"),
        (["--scenario=SingleStream"], ".partial-resumed/out/SingleStream/performance"),
    ):
        with started(*command, *flags, "--duration=2s"):
            wait_until((OUT / sign).exists)
        assert is_kept(before) and contents("rehearsal") == tree
    resumed = cli(*command, "--scenario=SingleStream")
    assert (resumed.returncode, resumed.stderr.count(": done, in")) == (0, 3), resumed.stderr
    assert (len(read_saved(OUT).folders), list(OUT.glob(".*"))) == (4, [])

    log = OUT / "Offline/accuracy/mlperf_log_accuracy.json"
    log.write_bytes(log.read_bytes()[:100])
    assert cli(*command, "--scenario=SingleStream").stderr.count(": done, in") == 3

    tree = contents(scenario.parent)
    with each_step(Path("rehearsal")) as steps:
        loadstone.submit(config, scenarios=["Offline"], out=OUT, overwrite=True)
    new = contents(scenario.parent)
    assert new["Offline/notes.txt"] == b"mine" and not any(name.startswith("SingleStream") for name in new)
    gaps = [step for step in steps if contents(step.parent / scenario.parent) not in (tree, new)]
    # Between two renames the entry has no folder, and the next command puts the old one back.
    (gap,) = gaps
    loadstone.submit(config, scenarios=["Offline"], tree=gap, dry_run=True)
    assert contents(gap.parent / scenario.parent) == tree


def stop_at_random(command, number, start, seed, seconds):
    """Signal the command within `seconds` of its first write. Gives the time from that write to its end."""
    shutil.rmtree(OUT, ignore_errors=True)
    before = {} if start == "fresh" else old_result()
    flags = ["--overwrite"] if start == "overwrite" else []
    first_write = OUT / (".partial-1" if flags else "summary.json")
    with started(command, write_config(synthetic()), *COMMANDS[command], "--out=out", *flags) as process:
        wait_until(lambda: first_write.exists() or process.poll() is not None)
        began = time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds and random.Random(f"{command} {number} {start} {seed}").uniform(0, seconds))
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    took = time.monotonic() - began
    assert process.returncode in (0, 1, 2, 130, -number)
    if start == "refused":
        assert is_kept(before)
    elif start == "fresh" or not is_kept(before):
        saved = read_saved(OUT)
        # Only a finished summary has the key.
        if before or "conclusion" in read_json("out/summary.json"):
            assert saved.config and saved.system, errors
        if before:
            assert (saved.summary.command, mine_are_kept()) == (command, True)
            assert saved.folders and all(read_records(folder) for folder in saved.folders)
            assert not any(
                code in ("interrupted", "unfinished") for one in saved.summary.results for code in codes(one)
            )
            assert "kind: synthetic" in saved.config and saved.config != (OLD / "config.yaml").read_text()
        for folder in saved.folders:
            read_records(folder)
    # The claim is gone, and nothing is in the way.
    ResultFolder("run", OUT, "next", overwrite=True).finish(True, None, {})
    assert not list(OUT.glob("*/*/queries.npz")) and not list(OUT.glob(".partial-*/*/summary.json"))
    return took


@pytest.mark.parametrize(
    ("command", "number", "start"),
    [
        ("run", signal.SIGKILL, "overwrite"),
        pytest.param("sweep", signal.SIGTERM, "overwrite", marks=pytest.mark.full),
        pytest.param("search", signal.SIGKILL, "fresh", marks=pytest.mark.full),
    ],
)
def test_a_command_stopped_at_a_random_moment(command, number, start):
    stop_at_random(command, number, start, 0, 1)


@pytest.mark.full
@pytest.mark.parametrize("command", COMMANDS)
def test_commands_stopped_at_many_random_moments(command):
    length = stop_at_random(command, signal.SIGKILL, "overwrite", 0, None)
    for number in (signal.SIGKILL, signal.SIGTERM):
        for seed, start in enumerate([*["overwrite"] * 5, "fresh", "fresh", "refused"]):
            stop_at_random(command, number, start, seed, 1.1 * length)
