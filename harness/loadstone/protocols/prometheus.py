"""Reads the few Prometheus metrics of LLM servers that tell of their queue and their caches."""

import re
from enum import Enum, auto
from typing import TypeAlias

from prometheus_client.parser import text_string_to_metric_families

# TensorRT-LLM has the second.
ROUTES = ("/metrics", "/prometheus/metrics")


class Measure(Enum):
    WAITING = auto()
    RUNNING = auto()
    # These two are gauges from 0 to 1.
    KV_CACHE = auto()
    PREFIX_HIT_RATE = auto()
    # The rest are counters. The last two count prompt tokens.
    PREEMPTIONS = auto()
    PREFIX_HITS = auto()
    PREFIX_QUERIES = auto()


METRICS = {
    "loadstone_requests_waiting": Measure.WAITING,
    "loadstone_requests_running": Measure.RUNNING,
    "vllm:num_requests_waiting": Measure.WAITING,
    "vllm:num_requests_running": Measure.RUNNING,
    "vllm:kv_cache_usage_perc": Measure.KV_CACHE,
    "vllm:gpu_cache_usage_perc": Measure.KV_CACHE,
    "vllm:num_preemptions_total": Measure.PREEMPTIONS,
    "vllm:prefix_cache_hits_total": Measure.PREFIX_HITS,
    "vllm:prefix_cache_queries_total": Measure.PREFIX_QUERIES,
    "sglang:num_queue_reqs": Measure.WAITING,
    "sglang:num_running_reqs": Measure.RUNNING,
    "sglang:token_usage": Measure.KV_CACHE,
    "sglang:cache_hit_rate": Measure.PREFIX_HIT_RATE,
    "sglang:num_retracted_requests_total": Measure.PREEMPTIONS,
    "sglang:cached_tokens_total": Measure.PREFIX_HITS,
    "sglang:prompt_tokens_total": Measure.PREFIX_QUERIES,
    "llamacpp:requests_deferred": Measure.WAITING,
    "llamacpp:requests_processing": Measure.RUNNING,
    "tgi_queue_size": Measure.WAITING,
    "tgi_batch_current_size": Measure.RUNNING,
    "trtllm_num_requests_waiting": Measure.WAITING,
    "trtllm_num_requests_running": Measure.RUNNING,
    "trtllm_kv_cache_utilization": Measure.KV_CACHE,
    "trtllm_kv_cache_hit_rate": Measure.PREFIX_HIT_RATE,
}

Labels: TypeAlias = frozenset[tuple[str, str]]
Page: TypeAlias = dict[Measure, dict[Labels, float]]

# Most of a page is histograms, on which the parser would spend many milliseconds.
_WANTED_LINE = re.compile(rf"\n((?:{'|'.join(METRICS)})[{{ \t][^\r\n]*)".encode())
_ANY_OF_THEIRS = re.compile(rb"\n(?:# TYPE )?(?:vllm:|sglang:|llamacpp:|tgi_|trtllm_|loadstone_requests_)")
_MOST_PAGE_BYTES, _MOST_WANTED_BYTES = 16 << 20, 256 << 10
_LARGEST_VALUE = 2**63
# The shards of one model each report the same requests.
_SHARD_LABELS = {"tp_rank", "pp_rank", "moe_ep_rank"}


def is_known_server(body: bytes) -> bool:
    """Says whether a page is worth reading again. A metric with labels is missing until it is first set."""
    return len(body) <= _MOST_PAGE_BYTES and bool(_ANY_OF_THEIRS.search(b"\n" + body))


def read_page(body: bytes) -> Page | None:
    """Gives None for a page that is huge, cut short or garbled, since a sum over part of it would be wrong."""
    if not is_known_server(body) or not body.endswith(b"\n"):
        return None
    wanted = b"\n".join(_WANTED_LINE.findall(b"\n" + body))
    if len(wanted) > _MOST_WANTED_BYTES:
        return None
    try:
        families = list(text_string_to_metric_families(wanted.decode(errors="replace")))
    except (ValueError, IndexError, OverflowError):
        return None
    page: Page = {}
    for sample in (sample for family in families for sample in family.samples):
        if sample.name in METRICS and 0 <= sample.value < _LARGEST_VALUE:
            labels = frozenset(label for label in sample.labels.items() if label[0] not in _SHARD_LABELS)
            series = page.setdefault(METRICS[sample.name], {})
            series[labels] = max(float(sample.value), series.get(labels, 0))
    return page
