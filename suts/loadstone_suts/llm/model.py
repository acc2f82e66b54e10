"""Runs a causal language model from the Hugging Face hub, as the `llm` model."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from loadstone import (
    Checkpoint,
    Count,
    Description,
    GenerationRequest,
    InputError,
    LanguageModel,
    NameOrFolder,
    Options,
    Resources,
    fingerprint,
    require,
)
from loadstone_suts.errors import first_line
from loadstone_suts.llm.streams import Streams
from loadstone_suts.runtimes.devices import CPU, Device, find_devices
from loadstone_suts.runtimes.network import Head

_HEAD = Head("language-model head", "AutoModelForCausalLM", (), "HuggingFaceTB/SmolLM2-135M-Instruct")
_USUAL_SLOTS = 32
_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2}
# How far a batch may move a row's logits, as a share of their spread. A position that is out by one moves them more.
_BATCH_TOLERANCE = {"fp32": 0.01, "fp16": 0.1, "bf16": 0.5}
_PROBES = ("A short one.", "This prompt is longer than the other, which therefore has to be padded to its length.")


class LlmOptions(Options):
    name: NameOrFolder
    """A causal language model on the Hugging Face hub, or a folder that holds one."""
    revision: str | None = None
    """The hub branch, tag or commit."""
    device: Device = "auto"
    """`cpu` or `cuda:N`. `auto` and `cuda` take the first GPU; for several, start a node on each."""
    precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    """`fp32`, `fp16` or `bf16`. It is never lowered unasked."""
    slots: Annotated[Count, Field(le=512)] | None = None
    """The most requests in the running batch. Without it 32, or 1 for a model that cannot be batched."""
    chat_template: bool = True
    """Whether messages go through the model's chat template, if it has one. If not, their text is the prompt."""


class Llm(LanguageModel):
    """Any causal language model on the Hugging Face hub, on PyTorch, with a batch that requests join and leave."""

    Options = LlmOptions
    options: LlmOptions
    may_cache_prompts = False

    def __init__(self, options: LlmOptions) -> None:
        super().__init__(options)
        self._checkpoint = Checkpoint(options.name, options.revision)
        self._caveats: list[str] = []
        # transformers changes a tokenizer's settings as it encodes.
        self._encoding = threading.Lock()

    def describe(self) -> Description:
        if not self._checkpoint.json("config.json"):
            raise InputError(f"{self.options.name} has no config.json. Name a Hugging Face checkpoint.")
        tokenizer = self._checkpoint.tokenizer_json()
        return Description(name=self.options.name, tokenizer_json=tokenizer, caveats=self._caveats)

    def resources(self) -> Resources:
        require("models", "torch", "transformers")
        self.describe()
        from loadstone_suts.llm.running_batch import can_batch

        options, (config, network_class) = self.options, self._architecture()
        self._device = find_devices(options.device)[0]
        text_config = config.get_text_config(decoder=True)
        stated = (getattr(text_config, key, None) for key in ("max_position_embeddings", "max_seq_len"))
        self.context = next(filter(None, stated), self.context)
        self.slots = options.slots or _USUAL_SLOTS
        if self.slots > 1 and not can_batch(config, network_class):
            limitation = f"{network_class.__name__} cannot share a running batch, and takes one request at a time"
            if options.slots:
                raise InputError(f"model.slots is {options.slots}, but {limitation}. Remove the key.")
            self.slots, self._caveats = 1, [f"{limitation}. A server under nodes.command may be much faster."]
        self._templated = options.chat_template and bool(self._tokenizer.chat_template)
        stored_bytes = 4 if str(getattr(config, "dtype", None)).endswith("float32") else 2
        weights = sum(file.stat().st_size for file in self._checkpoint.weights())
        return Resources(
            devices=(self._device,),
            memory=weights * _BYTES[options.precision] // stored_bytes if (self._device,) == CPU else 0,
            memory_remedy="Choose a smaller model or model.precision: bf16",
            resolved={
                "runtime": "torch",
                "devices": [self._device],
                "precision": options.precision,
                "slots": self.slots,
                "chat_template": self._templated,
            },
        )

    def load(self) -> None:
        from loadstone_suts.llm.one_at_a_time import OneAtATime
        from loadstone_suts.llm.running_batch import RunningBatch
        from loadstone_suts.runtimes.pytorch import read_pretrained
        from loadstone_suts.runtimes.torch_devices import DTYPES

        # The end tokens are in this file, which transformers looks for beside the weights.
        self._checkpoint.file("generation_config.json")
        network = read_pretrained(self._checkpoint, _HEAD, dtype=DTYPES[self.options.precision]).to(self._device)
        ends = network.generation_config.eos_token_id
        ends = self._tokenizer.eos_token_id if ends is None else ends
        end_tokens = [ends] if isinstance(ends, int) else ends or []
        if self.slots > 1:
            self._check_batching(network)
        self._streams = Streams((RunningBatch if self.slots > 1 else OneAtATime)(network, end_tokens).work)

    def fingerprint(self) -> str:
        template = self._tokenizer.chat_template if self._templated else None
        checkpoint = self._checkpoint
        return fingerprint(checkpoint.weights(), checkpoint.json("config.json"), self.options.precision, template)

    def generate(self, request: GenerationRequest) -> Iterator[int]:
        return self._streams.generate(request)

    def encode(self, text: str) -> Sequence[int]:
        with self._encoding:
            return list(self._tokenizer.encode(text))

    def encode_chat(self, messages: Sequence[Any]) -> Sequence[int]:
        if not self._templated:
            return super().encode_chat(messages)
        try:
            text = self._tokenizer.apply_chat_template(list(messages), add_generation_prompt=True, tokenize=False)
        except Exception as error:
            # A template may raise anything.
            raise InputError(f"the chat template of {self.options.name} refuses these messages ({error})") from error
        with self._encoding:
            return list(self._tokenizer.encode(text, add_special_tokens=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(
                self.options.name, revision=self.options.revision, trust_remote_code=False
            )
        except Exception as error:
            raise InputError(f"the tokenizer of {self.options.name} cannot be loaded: {first_line(error)}") from error

    def _architecture(self) -> tuple[Any, Any]:
        """Returns transformers' config, and its class for the network."""
        import transformers

        transformers.logging.set_verbosity_error()
        name = self.options.name
        try:
            config = transformers.AutoConfig.from_pretrained(
                self._checkpoint.file("config.json"), trust_remote_code=False
            )
        except Exception as error:
            raise InputError(f"{name} cannot be loaded: {first_line(error)} Serve it under nodes.command.") from error
        network_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
        # BERT and BART have such a class too, which their checkpoints were not trained as.
        trained_as = (config.architectures or [""])[0]
        is_causal = not trained_as or trained_as.endswith(("CausalLM", "LMHeadModel", "ForConditionalGeneration"))
        if network_class is None or config.is_encoder_decoder or not is_causal:
            raise InputError(
                f"{name} is a {trained_as or config.model_type}, not a causal language model. "
                f"Choose one such as {_HEAD.suggestion}."
            )
        return config, network_class

    def _check_batching(self, network: Any) -> None:
        from loadstone_suts.llm.running_batch import batch_error

        try:
            error = batch_error(network, *map(self.encode, _PROBES))
            problem = None if error <= _BATCH_TOLERANCE[self.options.precision] else "its answers change"
        except Exception as failure:
            problem = first_line(failure)
        if problem:
            raise InputError(
                f"Loadstone took {self.options.name} for a model that can share a batch, but it cannot "
                f"({problem}). Set model.slots: 1."
            )
