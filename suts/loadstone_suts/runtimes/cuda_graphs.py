"""Records a forward pass as a CUDA graph, which the host then starts with one call."""

from collections.abc import Callable

import torch

from loadstone import Arrays, span
from loadstone_suts.runtimes.buckets import Recording
from loadstone_suts.runtimes.torch_devices import Tensors

# cuDNN and cuBLAS choose their kernels and allocate on first use, which a graph cannot hold.
_WARM_UP_PASSES = 2


class GraphRecorder:
    """Serves one instance, on its own stream. Its graphs share their memory, so only one may run at a time."""

    def __init__(self, forward: Callable[[Tensors], Tensors], device: str) -> None:
        self._forward, self._device = forward, device
        self._stream = torch.cuda.current_stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def record(self, batch: Arrays) -> Recording:
        staged = {name: torch.from_numpy(array).pin_memory() for name, array in batch.items()}
        inputs = {name: tensor.to(self._device) for name, tensor in staged.items()}
        graph = torch.cuda.CUDAGraph()
        with torch.inference_mode(), torch.cuda.device(self._device):
            for _ in range(_WARM_UP_PASSES):
                self._forward(inputs)
            # By default, a CUDA call on any other thread would spoil the capture.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                outputs = self._forward(inputs)
        fetched = {
            name: torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True) for name, tensor in outputs.items()
        }
        arrays = {name: tensor.numpy() for name, tensor in fetched.items()}

        def replay() -> Arrays:
            with span("copy in"):
                for name, tensor in inputs.items():
                    tensor.copy_(staged[name], non_blocking=True)
            graph.replay()
            with span("read outputs"):
                for name, tensor in fetched.items():
                    tensor.copy_(outputs[name], non_blocking=True)
                # Also makes it safe to refill the staged inputs.
                self._stream.synchronize()
            return arrays

        return Recording({name: tensor.numpy() for name, tensor in staged.items()}, replay)
