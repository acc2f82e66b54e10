"""Defines the `device` option that models share, and finds the devices that it names."""

import re
import shutil
from typing import Annotated, TypeAlias

from pydantic import AfterValidator

from loadstone import InputError


def _known_device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text.lower()):
        raise ValueError(f"unknown device '{text}'. Write auto, cpu, cuda (every visible GPU) or cuda:N.")
    return text.lower()


Device: TypeAlias = Annotated[str, AfterValidator(_known_device)]
CPU = ("cpu",)


def find_devices(device: str) -> tuple[str, ...]:
    # Without a driver there is no need to spend seconds importing torch to ask.
    if device == "cpu" or (device == "auto" and not shutil.which("nvidia-smi")):
        return CPU
    import torch

    visible = tuple(f"cuda:{number}" for number in range(torch.cuda.device_count()))
    if device == "auto":
        return visible or CPU
    if not visible:
        cause = "no GPU is visible" if torch.version.cuda else "this build of PyTorch has no CUDA support"
        raise InputError(
            f"model.device is {device}, but {cause}. Set model.device: cpu, or check the driver, "
            "CUDA_VISIBLE_DEVICES and the PyTorch build."
        )
    if device != "cuda" and device not in visible:
        raise InputError(f"model.device is {device}, which is not visible. Choose from: {', '.join(visible)}.")
    return visible if device == "cuda" else (device,)
