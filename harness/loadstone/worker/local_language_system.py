"""Sets a worker up to run a language model itself."""

from collections.abc import Sequence
from dataclasses import replace

from loadstone.config.enforcement import under_token_rules
from loadstone.config.schema import Config
from loadstone.engine.generation import check_fit
from loadstone.engine.language_host import LanguageHost
from loadstone.machine.resources import core_count
from loadstone.protocols.openai_requests import read_body, text_messages
from loadstone.sdk.errors import InputError
from loadstone.sdk.prompts import Message, Turn
from loadstone.sdk.signature import Signature
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.generation_settings import GenerationSettings
from loadstone.trial.target import Target
from loadstone.worker.local_generation import LocalGeneration
from loadstone.worker.prompt_system import PromptSystem, special_tokens

_LENGTH_KEYS = ("input_tokens", "max_input_tokens", "output_tokens", "turns")


class LocalLanguageSystem(PromptSystem):
    def __init__(self, config: Config) -> None:
        assert config.model is not None
        super().__init__(config)
        if self._given_body:
            raise InputError(
                "nodes.body goes to a server, and this model runs in process. Remove it, or set nodes.local: 1."
            )
        self._host = host = LanguageHost(config.model, config.engine)
        description, model = host.description, host.model
        self.open_data(description, Signature(), lambda sample: None)
        self._indices.decode = model.decode
        self.announce(description.caveats)
        generation = GenerationSettings(
            description.name,
            stream=True,
            counted=True,
            # The word is one token.
            template_tokens=len(model.encode_chat([{"role": "user", "content": "the"}])) - len(model.encode("the")),
            most_output_tokens=self._check_conversations(),
            token_ids=True,
            under_rules=under_token_rules(config),
        )
        self.workload = replace(
            self.describe_workload(description.name, host.resources, gpus=host.gpus),
            engine=replace(host.settings(core_count()), generation=generation),
            special_tokens=special_tokens(description.load_tokenizer() if description.tokenizer_json else None),
        )
        self._target = LocalGeneration(model, self._conversations)

    def load_model(self) -> str:
        return self._host.load()

    def reference_host(self) -> None:
        return None

    def target(self, settings: EngineSettings) -> Target:
        return self._target

    def _check_conversations(self) -> int:
        """Refuse any conversation that the model cannot take to its end, and give the longest reply's tokens."""
        longest_reply = longest_generated = 0
        for index in range(len(self._indices)):
            turns = self._indices.prompts.conversation(index)
            longest_reply = max(longest_reply, *(turn.output_tokens for turn in turns))
            # To tokenize a whole trace takes minutes, and generated prompts differ only in their lengths.
            if all(turn.input_tokens for turn in turns):
                tokens = sum((turn.input_tokens or 0) + turn.output_tokens for turn in turns)
                if tokens <= longest_generated:
                    continue
                longest_generated = tokens
            self._check_conversation(index, turns)
        return longest_reply

    def _check_conversation(self, index: int, turns: Sequence[Turn]) -> None:
        model = self._host.model
        messages: list[Message] = []
        replied = 0
        for turn in turns:
            try:
                read_body(turn.body)
                messages += text_messages(turn.messages)
                input_tokens = len(model.encode_chat(messages)) + replied
            except InputError as error:
                raise InputError(f"{self._indices.locate(index)} cannot be sent: {error}.") from error
            try:
                check_fit(model, input_tokens, turn.output_tokens)
            except InputError as error:
                options = self._dataset_choice.plugin.Options.model_fields
                keys = ", ".join(f"dataset.{key}" for key in _LENGTH_KEYS if key in options)
                remedy = f"lower one of {keys}" if keys else "shorten it"
                raise InputError(
                    f"{self._indices.locate(index)} does not fit: {error}. Use a longer context, or {remedy}."
                ) from error
            messages.append({"role": "assistant", "content": ""})
            replied += turn.output_tokens
