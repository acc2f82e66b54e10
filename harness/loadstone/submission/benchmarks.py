"""What MLCommons asks of each benchmark's results. Loadstone checks all of these, and runs only those in `rules`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.rules.rounds import MIN_DURATION, PERCENTILES

_NUMBER = r"(\d+\.?\d*)"
_ALIASES = {
    "ssd-resnet34": "retinanet",
    "llama3_1-8b": "llama3.1-8b",
    "llama3_1-8b-edge": "llama3.1-8b-edge",
}
# A model whose name holds one of these needs no entry in model_mapping.json.
_IMPLIED = {
    **dict.fromkeys(("mobilenet", "efficientnet", "resnet50"), "resnet"),
    "bert-99.9": "bert-99.9",
    "bert-99": "bert-99",
    "llama3_1-405b": "llama3.1-405b",
}


@dataclass(frozen=True)
class Target:
    """A score in accuracy.txt, and the range that the closed division allows it."""

    name: str
    # Matched from the start of a line, with the score as its group.
    pattern: str
    least: float
    most: float = math.inf
    # How far TEST01's sampled replies may score from the accuracy run's, if that is not the benchmark's usual share.
    audit_tolerance: float | None = None
    required: bool = True

    def scores(self, text: str) -> list[float]:
        return [float(score) for score in re.findall(f"(?m)^{self.pattern}", text)]


@dataclass(frozen=True)
class TokenBounds:
    """Seconds, at p99."""

    first_token: float
    per_token: float


@dataclass(frozen=True)
class Requirements:
    accuracy_samples: int
    performance_samples: int
    offline_samples: int
    targets: tuple[Target, ...]
    audits: tuple[str, ...]
    # The scenarios of a closed result on each type of system. With none, it is not closed on that type.
    datacenter: tuple[str, ...] = ()
    edge: tuple[str, ...] = ()
    combined: tuple[str, ...] = ()
    # The types of system that also need Server or Interactive, and may have both.
    online_types: tuple[str, ...] = ()
    server_bound: float = math.inf
    bound_checked_in_open: bool = True
    # By scenario. Only language models, which must time their tokens, have this.
    token_bounds: Mapping[str, TokenBounds] | None = None
    audit_tolerance: float = 0.01
    min_duration: float = MIN_DURATION
    percentiles: Mapping[str, float] = field(default_factory=lambda: PERCENTILES)
    # A folder of generated samples that goes beside the accuracy log.
    exhibits: str | None = None
    # Whether MLCommons' endpoints client may stand in for LoadGen.
    endpoints: bool = False
    # What differs in the Interactive scenario.
    interactive: "Requirements | None" = None

    def closed_scenarios(self, system_type: str) -> tuple[str, ...]:
        return {"datacenter": self.datacenter, "edge": self.edge, "combined": self.combined}[system_type]


_OFFLINE, _WITH_SERVER = ("Offline",), ("Server", "Offline")
_WITH_STREAM, _WITH_STREAMS = ("SingleStream", "Offline"), ("SingleStream", "MultiStream", "Offline")
_EVERY = (*_WITH_STREAMS, "Server")
_ONLINE = ("datacenter", "combined")
_ACCURACY = rf'(?:\{{")?accuracy[": ]*=?[ \t]*{_NUMBER}'
_QUOTE = "[\"']"
_SQUAD_F1 = rf"\{{{_QUOTE}exact_match{_QUOTE}:\s*[\d.]+,\s*{_QUOTE}f1{_QUOTE}:\s*{_NUMBER}\}}"


def _keyed(name: str, least: float, most: float = math.inf, audit_tolerance: float | None = None) -> Target:
    """A score in a printed Python dict."""
    return Target(name, rf".*'{name}':[ \t]+'?{_NUMBER}", least, most, audit_tolerance)


def _rouge(*floors: float) -> tuple[Target, ...]:
    """From the floors of ROUGE-1, 2, L and Lsum, as far as they go."""
    return tuple(_keyed(f"rouge{kind}", floor) for kind, floor in zip(("1", "2", "L", "Lsum"), floors, strict=False))


def _mean_precision(floor: float) -> tuple[Target]:
    return (Target("mAP", rf".*(?:mAP=|'Total':)[ \t]*{_NUMBER}", floor),)


def _whole(samples: int, targets: tuple[Target, ...], *audits: str) -> Requirements:
    """A benchmark that uses its whole data set in every run."""
    return Requirements(samples, samples, samples, targets, audits)


def _ours(name: str, pattern: str, combined: tuple[str, ...]) -> Requirements:
    benchmark = BENCHMARKS[name]
    return Requirements(
        benchmark.samples,
        benchmark.performance_samples,
        benchmark.offline_samples,
        tuple(Target(metric, pattern, floor) for metric, floor in benchmark.floors.items()),
        benchmark.audits,
        edge=benchmark.closed_scenarios,
        combined=combined,
        server_bound=benchmark.server_bound,
        bound_checked_in_open=benchmark.bound_checked_in_open,
        audit_tolerance=benchmark.audit_tolerance,
    )


def _language(
    samples: int, targets: tuple[Target, ...], server_bound: float, server: TokenBounds, interactive: TokenBounds
) -> Requirements:
    return replace(
        _whole(samples, targets, "TEST06"),
        datacenter=_OFFLINE,
        combined=_OFFLINE,
        online_types=_ONLINE,
        server_bound=server_bound,
        token_bounds={"Server": server, "Interactive": interactive},
    )


def _llama2(*floors: float) -> Requirements:
    targets = (*_rouge(*floors), _keyed("tokens_per_sample", 265.005, 323.895))
    return _language(24576, targets, 20, TokenBounds(2, 0.2), TokenBounds(0.45, 0.04))


def _unet(floor: float, tolerance: float) -> Requirements:
    dice = Target("DICE", rf"Accuracy:\s*mean\s*=\s*{_NUMBER}", floor)
    return replace(
        _whole(43, (dice,), "TEST01"),
        datacenter=_OFFLINE,
        edge=_WITH_STREAM,
        combined=_WITH_STREAM,
        audit_tolerance=tolerance,
    )


def _yolo(floor: float) -> Requirements:
    return Requirements(1525, 64, 1525, _mean_precision(floor), ("TEST01",), edge=_WITH_STREAMS, combined=_WITH_STREAMS)


def _dlrm_v2(floor: float) -> Requirements:
    return Requirements(
        330067, 204800, 24576, (Target("AUC", f"AUC={_NUMBER}", floor),), ("TEST01",), server_bound=0.06
    )


def _lifetime(name: str, floor: float) -> Target:
    return Target(name, rf".*metric/lifetime_{name}/rating:[ \t]*{_NUMBER}", floor)


def _catalogue(samples: int, floor: float, server_bound: float) -> Requirements:
    return replace(
        _whole(48289, (Target("f1", rf'\{{.*"f1":[ \t]*{_NUMBER}.*\}}', floor),)),
        accuracy_samples=samples,
        datacenter=_OFFLINE,
        combined=_OFFLINE,
        online_types=_ONLINE,
        server_bound=server_bound,
    )


def _retrieval(samples: int, floor: float, *audits: str) -> Requirements:
    target = Target("accuracy", rf"Accuracy:[ \t]*{_NUMBER}", floor)
    return replace(_whole(samples, (target,), *audits), datacenter=_OFFLINE, min_duration=0)


_SHARED = {
    "resnet": _ours("resnet", _ACCURACY, _EVERY),
    "bert-99": _ours("bert-99", _SQUAD_F1, _WITH_STREAM),
    "bert-99.9": _ours("bert-99.9", _SQUAD_F1, _WITH_STREAM),
    "3d-unet-99": _unet(0.853083, 0.01),
    "3d-unet-99.9": _unet(0.8608383, 0.001),
    "yolo-95": _yolo(50.73),
    "yolo-99": _yolo(52.866),
    "llama2-70b-99.9": _llama2(44.3867688, 22.0131648, 28.5875838),
    "llama3.1-8b": _language(
        13368,
        (*_rouge(38.391408, 15.748425, 24.250743, 35.43507), _keyed("gen_len", 7350879.6, 8984408.4)),
        20,
        TokenBounds(2, 0.1),
        TokenBounds(0.5, 0.03),
    ),
    "llama3.1-8b-edge": replace(
        _whole(5000, (*_rouge(38.6694, 15.953553, 24.391125, 35.76276), _keyed("gen_len", 2746001.7, 3356224.3))),
        edge=_WITH_STREAM,
        combined=_WITH_STREAM,
        token_bounds={},
    ),
    "deepseek-r1": _language(
        4388,
        (_keyed("exact_match", 80.544618), _keyed("tokens_per_sample", 3497.60466, 4274.85014)),
        60,
        TokenBounds(2, 0.08),
        TokenBounds(1.5, 0.015),
    ),
    "gpt-oss-120b": replace(
        _language(
            6396,
            (_keyed("exact_match", 82.2987), replace(_keyed("tokens_per_sample", 0, 10998.9), required=False)),
            60,
            TokenBounds(3, 0.08),
            TokenBounds(2, 0.015),
        ),
        accuracy_samples=4395,
        audits=("TEST07", "TEST09"),
    ),
    "whisper": replace(
        _whole(1633, (Target("accuracy", f"Word Error Rate:.*, accuracy={_NUMBER}%", 96.953571),), "TEST01"),
        datacenter=_OFFLINE,
        edge=_OFFLINE,
        combined=_OFFLINE,
    ),
    # MLCommons gives this floor as a fraction, whether the score is one or is a percentage.
    "rgat": replace(
        _whole(788379, (Target("accuracy", _ACCURACY, 0.721314),), "TEST01"), datacenter=_OFFLINE, combined=_OFFLINE
    ),
    "dlrm-v3": replace(
        _whole(
            349823,
            (_lifetime("ne", 0.86600313), _lifetime("accuracy", 0.69581349), _lifetime("gauc", 0.78584337)),
            "TEST08",
        ),
        datacenter=_WITH_SERVER,
        combined=_WITH_SERVER,
        server_bound=60,
    ),
    "stable-diffusion-xl": replace(
        _whole(
            5000,
            (_keyed("CLIP_SCORE", 31.68631873, 31.81331801), _keyed("FID_SCORE", 23.01085758, 23.95007626, 0.02)),
            "TEST01",
            "TEST04",
        ),
        edge=_WITH_STREAM,
        combined=(*_WITH_STREAM, "Server"),
        server_bound=20,
        exhibits="images",
    ),
    "wan-2.2-t2v-a14b": Requirements(
        248, 50, 50, (_keyed("vbench_score", 69.7752),), ("TEST04",), datacenter=_WITH_STREAM, exhibits="videos"
    ),
}

_V6_0 = _SHARED | {
    "retinanet": Requirements(
        24781, 64, 24576, _mean_precision(37.1745), ("TEST01",), combined=_EVERY, server_bound=0.1
    ),
    "dlrm-v2-99": _dlrm_v2(79.5069),
    "dlrm-v2-99.9": _dlrm_v2(80.22969),
    "llama2-70b-99": _llama2(43.986888, 21.814848, 28.330038),
    "llama3.1-405b": _language(
        8313,
        (_keyed("rougeL", 21.449934), _keyed("exact_match", 89.232165), _keyed("tokens_per_sample", 616.212, 753.148)),
        60,
        TokenBounds(6, 0.175),
        TokenBounds(4.5, 0.08),
    ),
    "mixtral-8x7b": replace(
        _whole(
            15000,
            (
                *_rouge(45.142911, 23.119074, 30.156192),
                _keyed("tokens_per_sample", 130.356, 160.49),
                _keyed("gsm8k", 72.9234),
                _keyed("mbxp", 59.5584),
            ),
            "TEST06",
        ),
        datacenter=_WITH_SERVER,
        combined=_WITH_SERVER,
        server_bound=20,
        token_bounds={"Server": TokenBounds(2, 0.2)},
    ),
    "pointpainting": Requirements(
        39987,
        1024,
        6636,
        _mean_precision(0.5419575),
        ("TEST01", "TEST04"),
        edge=("SingleStream",),
        combined=("SingleStream",),
        percentiles={**PERCENTILES, "SingleStream": 99.9},
    ),
    "qwen3-vl-235b-a22b": replace(_catalogue(48289, 0.782397, 12), datacenter=_WITH_SERVER, online_types=("combined",)),
}

_V6_1 = _SHARED | {
    **{
        name: replace(_SHARED[name], endpoints=True)
        for name in ("llama3.1-8b", "llama3.1-8b-edge", "deepseek-r1", "gpt-oss-120b", "wan-2.2-t2v-a14b")
    },
    "qwen3-vl-235b-a22b": replace(
        _catalogue(48289, 0.782397, 12),
        endpoints=True,
        interactive=replace(_catalogue(8000, 0.779922, 1.5), endpoints=True),
    ),
    "qwen3.6-27b": replace(
        _whole(995, _mean_precision(85.3677)), edge=("SingleStream",), combined=("SingleStream",), endpoints=True
    ),
    "e2e-rag-qna": _retrieval(824, 33.95, "TEST09"),
    "e2e-rag-db": _retrieval(2515, 98),
}

REQUIREMENTS = {"v6.0": _V6_0, "v6.1": _V6_1}


def benchmark_of(model: str, mapping: Mapping[str, object], chosen_round: str) -> str:
    """The benchmark that a model's folder stands for. An unknown one keeps its name."""
    if model in REQUIREMENTS[chosen_round]:
        return model
    if name := _ALIASES.get(model) or mapping.get(model):
        return str(name)
    return next((name for part, name in _IMPLIED.items() if part in model), model)
