"""Lists MLPerf Inference's benchmarks. A new one is one row of `_ROWS`, whose fields `requirements.py` explains."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loadstone.rules.requirements import (
    INTERACTIVE,
    USUAL_PERCENTILES,
    Benchmark,
    InteractiveRules,
    RunnableBenchmark,
    ScoreRule,
    TokenBounds,
)
from loadstone.rules.scenarios import MULTI_STREAM, OFFLINE, SERVER, SINGLE_STREAM

# How MLCommons' scripts print a score.
_NUMBER = r"(\d+\.?\d*)"
_QUOTE = "[\"']"
_ACCURACY = rf'(?:\{{")?accuracy[": ]*=?[ \t]*{_NUMBER}'
_SQUAD_F1 = rf"\{{{_QUOTE}exact_match{_QUOTE}:\s*[\d.]+,\s*{_QUOTE}f1{_QUOTE}:\s*{_NUMBER}\}}"
_JSON_F1 = rf'\{{.*"f1":[ \t]*{_NUMBER}.*\}}'
_MEAN_PRECISION = rf".*(?:mAP=|'Total':)[ \t]*{_NUMBER}"
_DICE = rf"Accuracy:\s*mean\s*=\s*{_NUMBER}"
_AUC = f"AUC={_NUMBER}"
_RETRIEVAL_ACCURACY = rf"Accuracy:[ \t]*{_NUMBER}"
_MAP_LINE = "mAP={map:.3f}%"
_SQUAD_LINE = '{{"exact_match": {exact_match:.8f}, "f1": {f1:.8f}}}'


def _dict_score(
    name: str, *, least: float, most: float = math.inf, audit_tolerance: float | None = None, required: bool = True
) -> ScoreRule:
    """Describe a score that is printed as an item of a Python dict."""
    return ScoreRule(name, rf".*'{name}':[ \t]+'?{_NUMBER}", least, most, audit_tolerance, required)


# `check` knows every row, and `rules` accepts the runnable ones. A benchmark whose rules change between rounds has a
# row for each. Where two rows are implied by a model's name, the first one wins.
_ROWS = (
    RunnableBenchmark(
        name="resnet",
        strict=True,
        implied_by=("mobilenet", "efficientnet", "resnet50"),
        conf_name="resnet50",
        samples=50000,
        performance_samples=1024,
        offline_samples=24576,
        closed_scenarios={
            "edge": (SINGLE_STREAM, MULTI_STREAM, OFFLINE),
            "combined": (SINGLE_STREAM, MULTI_STREAM, OFFLINE, SERVER),
        },
        server_bound=0.015,
        scores=(ScoreRule("top1", _ACCURACY, least=75.6954),),
        accuracy_line="accuracy={top1:.3f}%, good={good}, total={total}",
        audits=("TEST01", "TEST04"),
    ),
    RunnableBenchmark(
        name="bert-99.9",
        strict=True,
        implied_by=("bert-99.9",),
        conf_name="bert",
        samples=10833,
        performance_samples=10833,
        offline_samples=10833,
        closed_scenarios={"edge": (SINGLE_STREAM, OFFLINE), "combined": (SINGLE_STREAM, OFFLINE)},
        server_bound=0.130,
        bound_checked_in_open=False,
        scores=(ScoreRule("f1", _SQUAD_F1, least=90.783126),),
        accuracy_line=_SQUAD_LINE,
        audits=("TEST01",),
        audit_tolerance=0.001,
    ),
    RunnableBenchmark(
        name="bert-99",
        strict=True,
        implied_by=("bert-99",),
        conf_name="bert",
        samples=10833,
        performance_samples=10833,
        offline_samples=10833,
        closed_scenarios={"edge": (SINGLE_STREAM, OFFLINE), "combined": (SINGLE_STREAM, OFFLINE)},
        server_bound=0.130,
        bound_checked_in_open=False,
        scores=(ScoreRule("f1", _SQUAD_F1, least=89.96526),),
        accuracy_line=_SQUAD_LINE,
        audits=("TEST01",),
    ),
    RunnableBenchmark(
        name="3d-unet-99",
        conf_name="3d-unet",
        accuracy_line="Accuracy: mean = {dice:.5f}",
        whole_passes=True,
        samples=43,
        performance_samples=43,
        offline_samples=43,
        closed_scenarios={
            "datacenter": (OFFLINE,),
            "edge": (SINGLE_STREAM, OFFLINE),
            "combined": (SINGLE_STREAM, OFFLINE),
        },
        scores=(ScoreRule("dice", _DICE, least=0.853083),),
        audits=("TEST01",),
    ),
    RunnableBenchmark(
        name="3d-unet-99.9",
        conf_name="3d-unet",
        accuracy_line="Accuracy: mean = {dice:.5f}",
        whole_passes=True,
        samples=43,
        performance_samples=43,
        offline_samples=43,
        closed_scenarios={
            "datacenter": (OFFLINE,),
            "edge": (SINGLE_STREAM, OFFLINE),
            "combined": (SINGLE_STREAM, OFFLINE),
        },
        scores=(ScoreRule("dice", _DICE, least=0.8608383),),
        audits=("TEST01",),
        audit_tolerance=0.001,
    ),
    RunnableBenchmark(
        name="yolo-95",
        conf_name="yolo",
        accuracy_line=_MAP_LINE,
        first_round="v6.0",
        samples=1525,
        performance_samples=64,
        offline_samples=1525,
        closed_scenarios={
            "edge": (SINGLE_STREAM, MULTI_STREAM, OFFLINE),
            "combined": (SINGLE_STREAM, MULTI_STREAM, OFFLINE),
        },
        scores=(ScoreRule("map", _MEAN_PRECISION, least=50.73),),
        audits=("TEST01",),
    ),
    RunnableBenchmark(
        name="yolo-99",
        conf_name="yolo",
        accuracy_line=_MAP_LINE,
        first_round="v6.0",
        samples=1525,
        performance_samples=64,
        offline_samples=1525,
        closed_scenarios={
            "edge": (SINGLE_STREAM, MULTI_STREAM, OFFLINE),
            "combined": (SINGLE_STREAM, MULTI_STREAM, OFFLINE),
        },
        scores=(ScoreRule("map", _MEAN_PRECISION, least=52.866),),
        audits=("TEST01",),
    ),
    RunnableBenchmark(
        name="retinanet",
        conf_name="retinanet",
        accuracy_line=_MAP_LINE,
        aliases=("ssd-resnet34",),
        last_round="v6.0",
        samples=24781,
        performance_samples=64,
        offline_samples=24576,
        closed_scenarios={"combined": (SINGLE_STREAM, MULTI_STREAM, OFFLINE, SERVER)},
        server_bound=0.1,
        scores=(ScoreRule("map", _MEAN_PRECISION, least=37.1745),),
        audits=("TEST01",),
    ),
    RunnableBenchmark(
        name="pointpainting",
        conf_name="pointpainting",
        accuracy_line="{{'Total': {map:.7f}}}",
        last_round="v6.0",
        samples=39987,
        performance_samples=1024,
        offline_samples=6636,
        percentiles={**USUAL_PERCENTILES, SINGLE_STREAM: 99.9},
        closed_scenarios={"edge": (SINGLE_STREAM,), "combined": (SINGLE_STREAM,)},
        scores=(ScoreRule("map", _MEAN_PRECISION, least=0.5419575),),
        audits=("TEST01", "TEST04"),
    ),
    RunnableBenchmark(
        name="llama2-70b-99",
        conf_name="llama2-70b",
        last_round="v6.0",
        samples=24576,
        performance_samples=24576,
        offline_samples=24576,
        closed_scenarios={"datacenter": (OFFLINE,), "combined": (OFFLINE,)},
        needs_online=("datacenter", "combined"),
        server_bound=20,
        token_bounds={
            SERVER: TokenBounds(first_token=2, per_token=0.2),
            INTERACTIVE: TokenBounds(first_token=0.45, per_token=0.04),
        },
        scores=(
            _dict_score("rouge1", least=43.986888),
            _dict_score("rouge2", least=21.814848),
            _dict_score("rougeL", least=28.330038),
            _dict_score("tokens_per_sample", least=265.005, most=323.895),
        ),
        audits=("TEST06",),
    ),
    RunnableBenchmark(
        name="llama2-70b-99.9",
        conf_name="llama2-70b",
        samples=24576,
        performance_samples=24576,
        offline_samples=24576,
        closed_scenarios={"datacenter": (OFFLINE,), "combined": (OFFLINE,)},
        needs_online=("datacenter", "combined"),
        server_bound=20,
        token_bounds={
            SERVER: TokenBounds(first_token=2, per_token=0.2),
            INTERACTIVE: TokenBounds(first_token=0.45, per_token=0.04),
        },
        scores=(
            _dict_score("rouge1", least=44.3867688),
            _dict_score("rouge2", least=22.0131648),
            _dict_score("rougeL", least=28.5875838),
            _dict_score("tokens_per_sample", least=265.005, most=323.895),
        ),
        audits=("TEST06",),
    ),
    RunnableBenchmark(
        name="llama3.1-8b",
        conf_name="llama3_1-8b",
        aliases=("llama3_1-8b",),
        samples=13368,
        performance_samples=13368,
        offline_samples=13368,
        closed_scenarios={"datacenter": (OFFLINE,), "combined": (OFFLINE,)},
        needs_online=("datacenter", "combined"),
        server_bound=20,
        token_bounds={
            SERVER: TokenBounds(first_token=2, per_token=0.1),
            INTERACTIVE: TokenBounds(first_token=0.5, per_token=0.03),
        },
        scores=(
            _dict_score("rouge1", least=38.391408),
            _dict_score("rouge2", least=15.748425),
            _dict_score("rougeL", least=24.250743),
            _dict_score("rougeLsum", least=35.43507),
            _dict_score("gen_len", least=7350879.6, most=8984408.4),
        ),
        audits=("TEST06",),
        allows_endpoints=True,
    ),
    RunnableBenchmark(
        name="llama3.1-8b-edge",
        conf_name="llama3_1-8b-edge",
        aliases=("llama3_1-8b-edge",),
        samples=5000,
        performance_samples=5000,
        offline_samples=5000,
        closed_scenarios={"edge": (SINGLE_STREAM, OFFLINE), "combined": (SINGLE_STREAM, OFFLINE)},
        token_bounds={},
        scores=(
            _dict_score("rouge1", least=38.6694),
            _dict_score("rouge2", least=15.953553),
            _dict_score("rougeL", least=24.391125),
            _dict_score("rougeLsum", least=35.76276),
            _dict_score("gen_len", least=2746001.7, most=3356224.3),
        ),
        allows_endpoints=True,
    ),
    RunnableBenchmark(
        name="llama3.1-405b",
        conf_name="llama3_1-405b",
        implied_by=("llama3_1-405b",),
        last_round="v6.0",
        samples=8313,
        performance_samples=8313,
        offline_samples=8313,
        closed_scenarios={"datacenter": (OFFLINE,), "combined": (OFFLINE,)},
        needs_online=("datacenter", "combined"),
        server_bound=60,
        token_bounds={
            SERVER: TokenBounds(first_token=6, per_token=0.175),
            INTERACTIVE: TokenBounds(first_token=4.5, per_token=0.08),
        },
        scores=(
            _dict_score("rougeL", least=21.449934),
            _dict_score("exact_match", least=89.232165),
            _dict_score("tokens_per_sample", least=616.212, most=753.148),
        ),
        audits=("TEST06",),
    ),
    RunnableBenchmark(
        name="mixtral-8x7b",
        conf_name="mixtral-8x7b",
        last_round="v6.0",
        samples=15000,
        performance_samples=15000,
        offline_samples=15000,
        closed_scenarios={"datacenter": (SERVER, OFFLINE), "combined": (SERVER, OFFLINE)},
        server_bound=20,
        token_bounds={SERVER: TokenBounds(first_token=2, per_token=0.2)},
        scores=(
            _dict_score("rouge1", least=45.142911),
            _dict_score("rouge2", least=23.119074),
            _dict_score("rougeL", least=30.156192),
            _dict_score("tokens_per_sample", least=130.356, most=160.49),
            _dict_score("gsm8k", least=72.9234),
            _dict_score("mbxp", least=59.5584),
        ),
        audits=("TEST06",),
    ),
    RunnableBenchmark(
        name="deepseek-r1",
        conf_name="deepseek-r1",
        samples=4388,
        performance_samples=4388,
        offline_samples=4388,
        closed_scenarios={"datacenter": (OFFLINE,), "combined": (OFFLINE,)},
        needs_online=("datacenter", "combined"),
        server_bound=60,
        token_bounds={
            SERVER: TokenBounds(first_token=2, per_token=0.08),
            INTERACTIVE: TokenBounds(first_token=1.5, per_token=0.015),
        },
        scores=(
            _dict_score("exact_match", least=80.544618),
            _dict_score("tokens_per_sample", least=3497.60466, most=4274.85014),
        ),
        audits=("TEST06",),
        allows_endpoints=True,
    ),
    Benchmark(
        name="gpt-oss-120b",
        first_round="v6.0",
        samples=4395,
        performance_samples=6396,
        offline_samples=6396,
        closed_scenarios={"datacenter": (OFFLINE,), "combined": (OFFLINE,)},
        needs_online=("datacenter", "combined"),
        server_bound=60,
        token_bounds={
            SERVER: TokenBounds(first_token=3, per_token=0.08),
            INTERACTIVE: TokenBounds(first_token=2, per_token=0.015),
        },
        scores=(
            _dict_score("exact_match", least=82.2987),
            _dict_score("tokens_per_sample", least=0, most=10998.9, required=False),
        ),
        audits=("TEST07", "TEST09"),
        reply_tokens=(1150.38, 1406.02),
        allows_endpoints=True,
    ),
    Benchmark(
        name="qwen3-vl-235b-a22b",
        first_round="v6.0",
        last_round="v6.0",
        samples=48289,
        performance_samples=48289,
        offline_samples=48289,
        closed_scenarios={"datacenter": (SERVER, OFFLINE), "combined": (OFFLINE,)},
        needs_online=("combined",),
        server_bound=12,
        scores=(ScoreRule("f1", _JSON_F1, least=0.782397),),
    ),
    Benchmark(
        name="qwen3-vl-235b-a22b",
        first_round="v6.1",
        samples=48289,
        performance_samples=48289,
        offline_samples=48289,
        closed_scenarios={"datacenter": (OFFLINE,), "combined": (OFFLINE,)},
        needs_online=("datacenter", "combined"),
        server_bound=12,
        scores=(ScoreRule("f1", _JSON_F1, least=0.782397),),
        interactive=InteractiveRules(
            samples=8000, scores=(ScoreRule("f1", _JSON_F1, least=0.779922),), server_bound=1.5
        ),
        allows_endpoints=True,
        endpoints_floor_checked=True,
    ),
    Benchmark(
        name="qwen3.6-27b",
        first_round="v6.1",
        samples=995,
        performance_samples=995,
        offline_samples=995,
        closed_scenarios={"edge": (SINGLE_STREAM,), "combined": (SINGLE_STREAM,)},
        scores=(ScoreRule("mAP", _MEAN_PRECISION, least=85.3677),),
        allows_endpoints=True,
    ),
    Benchmark(
        name="e2e-rag-qna",
        first_round="v6.1",
        samples=824,
        performance_samples=824,
        offline_samples=824,
        min_duration=0,
        closed_scenarios={"datacenter": (OFFLINE,)},
        scores=(ScoreRule("accuracy", _RETRIEVAL_ACCURACY, least=33.95),),
        audits=("TEST09",),
    ),
    Benchmark(
        name="e2e-rag-db",
        first_round="v6.1",
        samples=2515,
        performance_samples=2515,
        offline_samples=2515,
        min_duration=0,
        closed_scenarios={"datacenter": (OFFLINE,)},
        scores=(ScoreRule("accuracy", _RETRIEVAL_ACCURACY, least=98),),
    ),
    RunnableBenchmark(
        name="whisper",
        conf_name="whisper",
        accuracy_line="Word Error Rate: {wer:.6f}%, accuracy={word_accuracy:.6f}%",
        whole_passes=True,
        counts_tokens=True,
        samples=1633,
        performance_samples=1633,
        offline_samples=1633,
        closed_scenarios={"datacenter": (OFFLINE,), "edge": (OFFLINE,), "combined": (OFFLINE,)},
        scores=(ScoreRule("word_accuracy", f"Word Error Rate:.*, accuracy={_NUMBER}%", least=96.953571),),
        audits=("TEST01",),
    ),
    RunnableBenchmark(
        name="rgat",
        conf_name="rgat",
        accuracy_line="accuracy={accuracy:.3f}%, good={good}, total={total}",
        whole_passes=True,
        samples=788379,
        performance_samples=788379,
        offline_samples=788379,
        closed_scenarios={"datacenter": (OFFLINE,), "combined": (OFFLINE,)},
        # MLCommons gives this floor as a fraction, whether the score is one or is a percentage.
        scores=(ScoreRule("accuracy", _ACCURACY, least=0.721314),),
        audits=("TEST01",),
    ),
    RunnableBenchmark(
        name="dlrm-v2-99",
        conf_name="dlrm-v2",
        accuracy_line="AUC={auc:.3f}%",
        last_round="v6.0",
        samples=330067,
        performance_samples=204800,
        offline_samples=24576,
        closed_scenarios={},
        server_bound=0.06,
        scores=(ScoreRule("auc", _AUC, least=79.5069),),
        audits=("TEST01",),
    ),
    RunnableBenchmark(
        name="dlrm-v2-99.9",
        conf_name="dlrm-v2",
        accuracy_line="AUC={auc:.3f}%",
        last_round="v6.0",
        samples=330067,
        performance_samples=204800,
        offline_samples=24576,
        closed_scenarios={},
        server_bound=0.06,
        scores=(ScoreRule("auc", _AUC, least=80.22969),),
        audits=("TEST01",),
    ),
    Benchmark(
        name="dlrm-v3",
        first_round="v6.0",
        samples=349823,
        performance_samples=349823,
        offline_samples=349823,
        closed_scenarios={"datacenter": (SERVER, OFFLINE), "combined": (SERVER, OFFLINE)},
        server_bound=60,
        scores=(
            ScoreRule("ne", rf".*metric/lifetime_ne/rating:[ \t]*{_NUMBER}", least=0.86600313),
            ScoreRule("accuracy", rf".*metric/lifetime_accuracy/rating:[ \t]*{_NUMBER}", least=0.69581349),
            ScoreRule("gauc", rf".*metric/lifetime_gauc/rating:[ \t]*{_NUMBER}", least=0.78584337),
        ),
        audits=("TEST08",),
    ),
    Benchmark(
        name="stable-diffusion-xl",
        samples=5000,
        performance_samples=5000,
        offline_samples=5000,
        closed_scenarios={"edge": (SINGLE_STREAM, OFFLINE), "combined": (SINGLE_STREAM, OFFLINE, SERVER)},
        server_bound=20,
        scores=(
            _dict_score("CLIP_SCORE", least=31.68631873, most=31.81331801),
            _dict_score("FID_SCORE", least=23.01085758, most=23.95007626, audit_tolerance=0.02),
        ),
        media_folder="images",
        audits=("TEST01", "TEST04"),
    ),
    Benchmark(
        name="wan-2.2-t2v-a14b",
        first_round="v6.0",
        samples=248,
        performance_samples=50,
        offline_samples=50,
        closed_scenarios={"datacenter": (SINGLE_STREAM, OFFLINE)},
        scores=(_dict_score("vbench_score", least=69.7752),),
        media_folder="videos",
        audits=("TEST04",),
        allows_endpoints=True,
    ),
)
# For each round, the fields in which it differs from a row.
_BOTH = (SERVER, OFFLINE)
_ALL = (SINGLE_STREAM, MULTI_STREAM, OFFLINE, SERVER)
_DIFFERENCES: Mapping[str, Mapping[str, Mapping[str, Any]]] = {
    "v5.1": {
        "retinanet": {"closed_scenarios": {"datacenter": _BOTH, "edge": _ALL[:3], "combined": _ALL}},
        "dlrm-v2-99": {"closed_scenarios": {"datacenter": _BOTH, "combined": _BOTH}},
        "dlrm-v2-99.9": {"closed_scenarios": {"datacenter": _BOTH, "combined": _BOTH}},
        "stable-diffusion-xl": {
            "closed_scenarios": {
                "datacenter": _BOTH,
                "edge": (SINGLE_STREAM, OFFLINE),
                "combined": (SINGLE_STREAM, *_BOTH),
            }
        },
        "deepseek-r1": {
            "closed_scenarios": {"datacenter": _BOTH, "combined": (SINGLE_STREAM, *_BOTH)},
            "needs_online": (),
            "token_bounds": {SERVER: TokenBounds(first_token=2, per_token=0.08)},
        },
    }
}

# The benchmarks that Loadstone can run, by name. Each has one row, though not every round has it.
BENCHMARKS = {row.name: row for row in sorted(_ROWS, key=lambda row: row.name) if isinstance(row, RunnableBenchmark)}


def benchmarks_in(round_name: str) -> dict[str, Benchmark]:
    rows = {row.name: row for row in _ROWS if row.is_in_round(round_name)}
    return rows | {name: replace(rows[name], **fields) for name, fields in _DIFFERENCES.get(round_name, {}).items()}


def benchmark_of_model(model: str, model_mapping: Mapping[str, object], round_name: str) -> str:
    """Name the benchmark that a model's folder stands for. An unknown model keeps its own name."""
    if model in benchmarks_in(round_name):
        return model
    for row in _ROWS:
        if model in row.aliases:
            return row.name
    if mapped := model_mapping.get(model):
        return str(mapped)
    for row in _ROWS:
        if any(part in model for part in row.implied_by):
            return row.name
    return model
