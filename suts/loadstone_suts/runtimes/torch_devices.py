"""Moves arrays to and from a PyTorch device, so that one instance's copies overlap another's kernels."""

from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray

from loadstone import Arrays, Placement, span

Tensors: TypeAlias = dict[str, torch.Tensor]
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def set_up_thread(placement: Placement) -> None:
    """Sets the thread count and, on a GPU, gives the calling thread its own stream. Call it in each instance."""
    torch.set_num_threads(placement.threads)
    # By default cuDNN runs fp32 convolutions and GRUs in TF32, which is a lower precision than was asked for.
    torch.backends.cudnn.allow_tf32 = False
    if placement.device != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream(placement.device))


def wait_for(device: str | torch.device) -> None:
    if str(device) != "cpu":
        torch.cuda.current_stream(device).synchronize()


def read_out(tensor: torch.Tensor) -> NDArray[Any]:
    with span("read outputs", after=lambda: wait_for(tensor.device)):
        # NumPy has no bfloat16.
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()


def copy_in(arrays: Arrays, device: str) -> Tensors:
    with span("copy in"):
        tensors = {
            name: torch.from_numpy(array if array.flags.writeable else array.copy()) for name, array in arrays.items()
        }
        if device != "cpu":
            tensors = {name: tensor.pin_memory().to(device, non_blocking=True) for name, tensor in tensors.items()}
            wait_for(device)
    return tensors
