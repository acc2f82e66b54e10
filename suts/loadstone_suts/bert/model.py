"""The `bert` plugin: its options, its description, and the removal of padding."""

from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np

from loadstone import (
    Arrays,
    Checkpoint,
    Description,
    InputError,
    Model,
    NameOrFolder,
    Options,
    Placement,
    Resources,
    Signature,
    Tensor,
    WordPiece,
    fingerprint,
    require,
)
from loadstone_suts.devices import CPU, Device, find_devices

OUTPUTS = ("start_logits", "end_logits")
# The logit that MLPerf's scorer gives to positions past the end of a reply.
PADDING_LOGIT = -10000.0
_PRECISIONS = {"onnx": ("fp32", "int8"), "torch": ("fp32", "fp16", "bf16")}
_GPU_BATCH = 64


class BertOptions(Options):
    name: NameOrFolder
    """A checkpoint on the Hugging Face hub, or a folder that holds one."""
    revision: str | None = None
    """The hub branch, tag or commit."""
    runtime: Literal["auto", "torch", "onnx"] = "auto"
    """`torch` or `onnx`. `auto` is ONNX Runtime on a CPU in fp32 or int8, and otherwise PyTorch."""
    device: Device = "auto"
    """`cpu`, `cuda` (every visible GPU) or `cuda:N`. `auto` takes the GPUs if the runtime and precision allow."""
    precision: Literal["fp32", "fp16", "bf16", "int8"] = "fp32"
    """`fp32`; `fp16` or `bf16` on PyTorch; `int8` on ONNX Runtime. It is never lowered unasked."""


class Bert(Model):
    """Any WordPiece checkpoint for extractive question answering, with padding removed."""

    Options = BertOptions
    options: BertOptions

    def describe(self) -> Description:
        tokens, logits = Tensor(shape=(-1,), dtype="int64"), Tensor(shape=(-1,))
        signature = Signature(inputs=dict.fromkeys(self._id_limits, tokens), outputs=dict.fromkeys(OUTPUTS, logits))
        return Description(name=self.options.name, signature=signature, tokenizer=self._tokenizer)

    def resources(self) -> Resources:
        options = self.options
        require("models", "torch", "transformers")
        cpu_only = options.runtime == "onnx" or options.precision == "int8"
        if cpu_only and options.device.startswith("cuda"):
            raise InputError(
                f"model.device is {options.device}, but ONNX Runtime and int8 run only on the CPU. "
                "Set model.runtime: torch and model.precision: fp16, or model.device: cpu."
            )
        self._devices = CPU if cpu_only else find_devices(options.device)
        self._runtime = self._choose_runtime()
        return Resources(
            devices=self._devices,
            parallel=True,
            # One sequence already fills a core's matrix units, so on a CPU a batch only adds padding.
            best_batch=1 if self._devices == CPU else _GPU_BATCH,
            # Dynamic int8 scales by the whole batch, which would let batch mates change an answer.
            batch_limit=1 if options.precision == "int8" else None,
            resolved={
                "runtime": self._runtime,
                "devices": list(self._devices),
                "precision": options.precision,
            },
        )

    def load(self) -> None:
        self._weights = fingerprint(self._checkpoint.weights(), self._config)
        self._open: Callable[[Placement], Callable[[Arrays], Arrays]]
        if self._runtime == "onnx":
            from loadstone_suts.bert.onnx_runtime import load_onnx

            inputs = list(self._id_limits)
            self._open = load_onnx(self._checkpoint, self._weights, self._tokenizer, inputs, self.options.precision)
        else:
            from loadstone_suts.bert.torch_runtime import load_torch

            self._open = load_torch(self._checkpoint, self._devices, self.options.precision)

    def fingerprint(self) -> str:
        return fingerprint(self._weights, self._runtime, self.options.precision)

    def instance(self, placement: Placement) -> Callable[[Arrays], Arrays]:
        forward = self._open(placement)

        def predict(batch: Arrays) -> Arrays:
            real = batch["attention_mask"] != 0
            used = int(np.flatnonzero(real.any(axis=0))[-1]) + 1
            outputs = forward({name: np.ascontiguousarray(array[:, :used]) for name, array in batch.items()})
            # Padded back to the input's width, so that an answer's shape does not depend on its batch mates.
            padded = {name: np.full(real.shape, PADDING_LOGIT, np.float32) for name in OUTPUTS}
            for name, logits in padded.items():
                np.copyto(logits[:, :used], outputs[name], where=real[:, :used])
            return padded

        return predict

    def length(self, sample: Arrays) -> int:
        return int(np.count_nonzero(sample["attention_mask"]))

    def check(self, sample: Arrays) -> None:
        mask = sample["attention_mask"]
        longest = self._config.get("max_position_embeddings", 512)
        if not 0 < mask.shape[1] <= longest:
            raise InputError(f"the sequence has {mask.shape[1]} tokens, but the model takes 1 to {longest}.")
        for name, limit in self._id_limits.items():
            array = sample[name]
            if array.shape != mask.shape:
                raise InputError(
                    f"'{name}' has shape {list(array.shape)}, but 'attention_mask' has {list(mask.shape)}."
                )
            if array.min() < 0 or array.max() >= limit:
                stray = array[(array < 0) | (array >= limit)][0]
                meaning = "the vocabulary's" if name == "input_ids" else "the range"
                raise InputError(f"'{name}' holds {stray}, outside {meaning} 0 to {limit - 1}.")
        if not mask.any(axis=1).all():
            raise InputError("'attention_mask' is all zero, so the sequence has no tokens.")

    def _choose_runtime(self) -> str:
        runtime, precision = self.options.runtime, self.options.precision
        if runtime == "auto":
            fastest = self._devices == CPU and precision == "fp32" and find_spec("onnxruntime") and find_spec("onnx")
            runtime = "onnx" if fastest or precision == "int8" else "torch"
        if precision not in _PRECISIONS[runtime]:
            raise InputError(
                f"model.precision is {precision}, but the {runtime} runtime has {', '.join(_PRECISIONS[runtime])}. "
                "Set model.runtime: auto."
            )
        if runtime == "onnx":
            require("models", "onnx", "onnxruntime")
        return runtime

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.options.name, self.options.revision)

    @cached_property
    def _config(self) -> dict[str, Any]:
        config = self._checkpoint.json("config.json")
        if not config:
            raise InputError(f"{self.options.name} has no config.json. Name a Hugging Face checkpoint.")
        architectures = config.get("architectures") or []
        if architectures and not any(name.endswith("ForQuestionAnswering") for name in architectures):
            raise InputError(
                f"{self.options.name} is a {architectures[0]}, with no trained answer head. Choose a checkpoint "
                "fine-tuned for question answering, such as distilbert/distilbert-base-uncased-distilled-squad."
            )
        return config

    @cached_property
    def _tokenizer(self) -> WordPiece:
        return WordPiece.read(self._checkpoint)

    @cached_property
    def _id_limits(self) -> dict[str, int]:
        """Each input, with the first value that it may not hold."""
        limits = {
            "input_ids": self._config.get("vocab_size") or len(self._tokenizer.vocabulary),
            "attention_mask": 2,
        }
        segments = self._config.get("type_vocab_size", 0)
        return limits | {"token_type_ids": segments} if segments > 1 else limits
