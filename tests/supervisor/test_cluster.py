import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import loadstone
from loadstone.store.saved import read_records, read_saved
from support.ray_hosts import ADDRESS, HOSTS, two_hosts
from support.runs import LOADSTONE, PLUGINS, ROOT, read_json, saved_result, synthetic, wait_until, write_config

on_ray, full = pytest.mark.ray, pytest.mark.full


@pytest.fixture(scope="module")
def cluster():
    with two_hosts() as started:
        yield started


def config(sections=None, **options):
    return write_config(synthetic("2ms", **sections or {}) | {"cluster": {"address": ADDRESS, "nodes": 2, **options}})


def assert_nothing_left(cluster):
    wait_until(lambda: not cluster.leftovers(), 30)


@on_ray
def test_a_scenario_runs_on_both_hosts_and_its_files_follow(cluster):
    plugins = shutil.copy(PLUGINS, cluster.private)
    sections = {"model": {"kind": f"{plugins}:Doubler"}, "dataset": {"kind": f"{plugins}:Numbers"}, "mode": "both"}
    sections["bind"] = {"outputs": {"y": "twice"}}
    done = cluster.loadstone("run", config(sections), "--out=out")
    assert done.returncode == 0, done.said
    assert saved_result(mode="accuracy")["accuracy"]["right"] == 100
    assert {node["name"].partition("@")[2] for node in saved_result()["nodes"]} == set(HOSTS)
    assert f"plugins.py to {HOSTS[1]}" in done.said and f"to {HOSTS[0]}" not in done.said
    assert len(saved_result()["telemetry"]) == len(read_json("out/system.json")["nodes"]) == 2
    assert_nothing_left(cluster)


@pytest.mark.full
@on_ray
def test_workers_on_both_hosts_share_one_schedule(cluster):
    np.savez(cluster.private / "d.npz", x=np.ones((4, 2), "f4"))
    sections = {"dataset": {"kind": "npz", "path": str(cluster.private / "d.npz")}}
    done = cluster.loadstone(
        "sweep",
        config(sections, place_workers=True),
        "--workers=2",
        "--qps=200",
        "--duration=1s",
        "--arrivals=uniform",
        "--out=out",
    )
    assert done.returncode == 0, done.said
    ((point, folder),) = read_saved(Path("out")).each()
    records = read_records(folder)
    assert (np.diff(records["scheduled"]) == 5_000_000).all() and (records["issued"] >= records["scheduled"]).all()
    assert {clock.name.partition("@")[2] for clock in point.workers} == set(HOSTS) and point.counts.ok == 200
    # The two hosts really have one clock.
    assert all(abs(clock.clock_offset_ms) <= clock.uncertainty_ms for clock in point.workers)


_LLM_SERVER = """
import sys, time
sys.path.insert(0, sys.argv[1])
from support.streams import llm_server, paced
with llm_server(paced(0.01, 0.002)) as server:
    print(server.chat, flush=True)
    time.sleep(200)
"""


@full
@on_ray
def test_workers_on_both_hosts_time_streams(cluster):
    Path("c.yaml").write_text(f"cluster: {{address: '{ADDRESS}', place_workers: true}}")
    with cluster.start(sys.executable, "-c", _LLM_SERVER, ROOT / "tests") as server:
        try:
            load = ["--workers=2", "--qps=20", "--requests=20", "--output-tokens=5", "--out=out"]
            done = cluster.loadstone("sweep", "c.yaml", "--node", server.stdout.readline().strip(), *load)
        finally:
            server.kill()
    assert done.returncode == 0, done.said
    (point,) = read_saved(Path("out")).summary.results
    assert (len(point.workers), point.tokens.output) == (2, 100) and point.ttft_ms["p50"] >= 10
    assert point.chunk_gap_ms["mean"] == pytest.approx(point.tpot_ms["mean"])
    assert_nothing_left(cluster)


@on_ray
def test_a_cluster_that_is_unreachable_or_too_small_is_reported(cluster):
    done = cluster.loadstone("run", config(address="127.0.0.2:1"))
    assert done.returncode == 3 and "127.0.0.2:1 cannot be reached" in done.said
    done = cluster.loadstone("run", config(nodes=5))
    assert done.returncode == 2 and "5 nodes with 1 CPUs and 0 GPUs each: 127.0.0.2 has 2 CPUs" in done.said


def trials_past_the_warm_up():
    # A warm-up's folder may be removed while it is read.
    with suppress(FileNotFoundError):
        results = map(read_json, sorted(Path("out/trials").glob("*/result.json")))
        return [result for result in results if result["purpose"] != "warm-up"]
    return []


def under_way(cluster, *arguments):
    process = cluster.start(LOADSTONE, *arguments, "--duration=60s", "--out=out")
    wait_until(lambda: trials_past_the_warm_up() or process.poll() is not None, 120)
    assert cluster.leftovers()
    return process


@pytest.mark.full
@on_ray
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_driver_leaves_no_actor(cluster, ending):
    with under_way(cluster, "run", config()) as driver:
        driver.send_signal(ending)
        driver.communicate(timeout=30)
    assert driver.returncode == (130 if ending == signal.SIGINT else -9)
    assert_nothing_left(cluster)


@on_ray
@full
@pytest.mark.parametrize(("role", "code", "words"), [("node", 1, "failed on node node-"), ("worker", 3, "was lost")])
def test_a_lost_actor_voids_the_trial_and_is_named(cluster, role, code, words):
    with under_way(
        cluster, "sweep", config(place_workers=True), "--qps=50", "--workers=2", "--stop-on-error"
    ) as driver:
        cluster.processes(f"loadstone.{role}")[0].parent().kill()
        out, said = driver.communicate(timeout=60)
    assert driver.returncode == code and words in out + said and "@127.0.0." in out
    assert not trials_past_the_warm_up()[-1]["valid"]
    assert_nothing_left(cluster)


@on_ray
@full
def test_served_nodes_stay_up_and_want_their_token(cluster):
    Path("token").write_text("a-long-secret")
    with cluster.start(LOADSTONE, "serve", config({"serve": {"token": {"file": "token"}}})) as server:
        try:
            urls = next(line for line in server.stderr if line.startswith("Ready at")).split()[2:]
            nodes = [f"--node={url}" for url in urls]
            assert (
                cluster.loadstone("run", *nodes, "--duration=100ms", "--set=nodes.token={file: token}").returncode == 0
            )
            assert "refused our credentials" in cluster.loadstone("run", *nodes).said
        finally:
            server.terminate()
    assert_nothing_left(cluster)


@on_ray
@full
def test_one_to_eight_nodes_scale(cluster):
    done = cluster.loadstone(
        "scale", config(nodes=8, cpus=0.5), "--set=model.latency=20ms", "--duration=3s", "--out=out"
    )
    print(done.out)
    assert [(row["nodes"], row["efficiency_percent"] >= 90) for row in read_json("out/summary.json")["scaling"]] == [
        (1, True),
        (2, True),
        (4, True),
        (8, True),
    ]


# Last, since the cluster has one host afterwards.
@on_ray
@full
def test_a_lost_host_is_named(cluster):
    with under_way(cluster, "sweep", config(), "--qps=50", "--stop-on-error") as driver:
        os.killpg(cluster.second.pid, signal.SIGKILL)
        out, _ = driver.communicate(timeout=90)
    assert driver.returncode == 1 and f"@{HOSTS[1]} at http://{HOSTS[1]}" in out


@pytest.mark.full
def test_scale_uses_more_and_more_of_the_nodes():
    summary = loadstone.scale(synthetic("5ms", nodes={"local": 3}))
    assert [len(result.nodes) for result in summary.results] == [row["nodes"] for row in summary.scaling] == [1, 2, 3]
    first, _, last = summary.scaling
    assert last["efficiency_percent"] == pytest.approx(100 * last["throughput"] / 3 / first["throughput"])
    assert "Efficiency against nodes" in (summary.folder / "report.html").read_text()
