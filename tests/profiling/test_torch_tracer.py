import time

import torch

from loadstone.profiling.torch_tracer import trace_torch
from loadstone.sdk import tracing

PAUSE_NS = 20_000_000


class SlowToName(torch.nn.Sequential):
    def named_modules(self):
        time.sleep(PAUSE_NS / 1e9)
        return super().named_modules()


def test_naming_and_recording_layers_counts_as_the_tracers_time(monkeypatch):
    reported = []

    def slow_record(*span, tracing_ns, **details):
        time.sleep(PAUSE_NS / 1e9)
        reported.append(tracing_ns)

    monkeypatch.setattr(tracing, "record", slow_record)
    with trace_torch([], metrics=()):
        SlowToName(torch.nn.ReLU(), torch.nn.Tanh())(torch.ones(2))
    # The first span reports the naming, and each later one the recording of the one before.
    assert len(reported) == 3 and min(reported) >= PAUSE_NS
