"""Writes result folders of a language model, with times that a test chooses."""

import json
from pathlib import Path

import numpy as np
import yaml

from support.runs import FORMAT_1, read_json

MILLISECOND = 10**6


def streams(ttft_ms=100, tpot_ms=10, output=21, count=200, apart_ms=50):
    """Records of replies whose TTFT rises with the prompt's length to twice `ttft_ms`, in every ten of them."""
    position = np.arange(count)
    due = position * apart_ms * MILLISECOND
    first_token = due + (ttft_ms * MILLISECOND * (1 + position % 10 / 9)).astype(int)
    last_token = first_token + int(tpot_ms * MILLISECOND) * (output - 1)
    return {
        **dict.fromkeys(["status", "node", "retries", "turn"], np.zeros(count, int)),
        **dict.fromkeys(["queue", "feed", "compute", "batch"], np.full(count, -1)),
        **dict.fromkeys(["query", "index", "conversation"], position),
        **dict.fromkeys(["scheduled", "issued", "sent"], due),
        **dict.fromkeys(["tokens_out", "chunks"], np.full(count, output)),
        "tokens_unseen": np.zeros(count, int),
        "items": np.ones(count, int),
        "first_token": first_token,
        "last_token": last_token,
        "done": last_token,
        "tokens_in": 100 + 10 * (position % 10),
        "tokens_cached": np.full(count, 29),
    }


def percentiles_ms(nanoseconds):
    times = nanoseconds / MILLISECOND
    tail = {f"p{percent}": np.percentile(times, percent, method="higher") for percent in (50, 90, 95, 99, 99.9)}
    return {"mean": times.mean(), **tail, "max": times.max()}


def trial(records, scenario="Sweep", changes=None, **settings):
    """A result that agrees with these records, and the records."""
    count, seconds = len(records["done"]), records["done"].max() / 1e9
    tpot_ms = percentiles_ms((records["last_token"] - records["first_token"]) / (records["tokens_out"] - 1))
    result = {
        "scenario": scenario,
        "mode": "performance",
        "status": "complete",
        "valid": True,
        "reasons": [],
        "settings": settings,
        "requested_qps": settings.get("qps"),
        "score": {"name": "throughput", "value": count / seconds, "unit": "samples/s"},
        "counts": {"issued": count, "ok": count, "failed": 0},
        "duration_s": seconds,
        "throughput": count / seconds,
        "goodput": count / seconds / 2,
        "latency_ms": percentiles_ms(records["done"] - records["scheduled"]),
        "ttft_ms": percentiles_ms(records["first_token"] - records["scheduled"]),
        "tpot_ms": tpot_ms,
        "chunk_gap_ms": tpot_ms | {"max": 77},
        "tokens": {
            "input": int(records["tokens_in"].sum()),
            "output": int(records["tokens_out"].sum()),
            "cached": int(records["tokens_cached"].sum()),
            "output_per_second": records["tokens_out"].sum() / seconds,
            "output_per_second_per_user": 1000 / tpot_ms["mean"],
            "per_chunk": 1,
            "source": "server",
        },
    }
    return result | (changes or {}), records


def saved_run(name, command, trials, config=None, **answer):
    paths = [f"{number}/performance/result.json" for number in range(len(trials))]
    for path, (result, records) in zip(paths, trials, strict=True):
        file = Path(name, path)
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(result))
        np.savez(file.with_name("queries.npz"), **records)
    summary = read_json(FORMAT_1 / "summary.json") | {"command": command, "results": paths, **answer}
    Path(name, "summary.json").write_text(json.dumps(summary))
    if config:
        Path(name, "config.yaml").write_text(yaml.safe_dump(config))
    return Path(name)
