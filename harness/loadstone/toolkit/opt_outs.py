"""Switches off what libraries would report to their makers. Each reads its variable once, on its first import."""

import os

OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    # transformers obeys it too.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_XET_TELEMETRY_ENABLED": "0",
    # Otherwise transformers asks a service to convert each hub checkpoint that has no safetensors.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}

for name, value in OPT_OUTS.items():
    os.environ.setdefault(name, value)
