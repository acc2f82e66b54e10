"""Sets a worker up for a language model that is on nodes."""

from dataclasses import replace
from typing import cast

import numpy as np

from loadstone.config.enforcement import under_token_rules
from loadstone.config.schema import Config
from loadstone.dispatch.dispatcher import Dispatcher
from loadstone.dispatch.remote_node import RemoteNode, naming_node_in_errors
from loadstone.dispatch.windows import SendBurst, find_stream_window
from loadstone.protocols.openai_generation import OpenAiGeneration
from loadstone.sdk.errors import InputError
from loadstone.sdk.prompts import Turn, text_of
from loadstone.sdk.protocol import Request
from loadstone.trial.dispatch_settings import NodeSettings, Window
from loadstone.trial.generation_settings import GenerationSettings
from loadstone.worker.prompt_system import PromptSystem, special_tokens
from loadstone.worker.remote_system import RemoteSystem

# Only to rank prompts whose tokens nobody has counted.
_CHARACTERS_A_TOKEN = 4


class LanguageSystem(PromptSystem, RemoteSystem):
    def __init__(self, config: Config, sweeping: bool, wants_token_ids: bool) -> None:
        if config.nodes.batch > 1:
            raise InputError(f"nodes.batch: a request of {config.nodes.protocol} holds one conversation. Remove it.")
        super().__init__(config, sweeping)
        protocols, dispatch = [cast(OpenAiGeneration, node.protocol) for node in self._nodes], self.workload.dispatch
        assert dispatch is not None
        lacks_token_ids = self._ask_for_token_ids(protocols) if wants_token_ids else None
        first = protocols[0]
        generation = GenerationSettings(
            first.model,
            first.options.stream,
            # A server that failed its first sample has not shown whether it counts.
            counted=self._probe.counted or first.token_ids or bool(self._failing),
            template_tokens=first.template_tokens,
            most_output_tokens=self._most_output_tokens,
            token_ids=first.token_ids,
            under_rules=under_token_rules(config),
        )
        self.workload = replace(
            self.workload,
            name=self.workload.name if config.rules else f"{first.model} at {', '.join(config.nodes.urls)}",
            dispatch=replace(dispatch, generation=generation),
            checks_sent=self.workload.checks_sent + sum(protocol.probes for protocol in protocols),
            special_tokens=special_tokens(self._indices.prompts.tokenizer),
            lacks_token_ids=lacks_token_ids,
        )

    def _ask_for_token_ids(self, protocols: list[OpenAiGeneration]) -> str | None:
        """Have replies logged as their tokens' ids from now on, or say why they cannot be."""
        if not protocols[0].options.stream:
            return "nodes.stream is false, so no first token is seen. Remove that key."
        for node, protocol in zip(self._nodes, protocols, strict=True):
            with naming_node_in_errors(node.endpoint.url):
                if not protocol.gives_token_ids(node.endpoint.ask):
                    return (
                        f"{node.endpoint.url} gives no token ids when asked with `return_token_ids`. Use a server "
                        "that does, such as vLLM or `loadstone serve`, or run the model in process."
                    )
        if (tokenizer := self._indices.prompts.tokenizer) is None:
            return "there is no tokenizer to turn token ids into text. Set dataset.tokenizer."
        self._indices.decode = lambda ids: tokenizer.decode(list(ids), skip_special_tokens=True)
        for protocol in protocols:
            protocol.token_ids = True
        return None

    def _choose_samples(self) -> tuple[int, int]:
        prompts = self._conversations.prompts
        protocol, firsts, self._most_output_tokens = cast(OpenAiGeneration, self._nodes[0].protocol), [], 0
        for index in range(len(prompts)):
            turns = [protocol.limited(turn) for turn in prompts.conversation(index)]
            firsts.append(_size(turns[0]))
            self._most_output_tokens = max(self._most_output_tokens, *(turn.output_tokens for turn in turns))
        sizes = np.array(firsts)
        longest = int(sizes.sum(axis=1).argmax())
        usual = int(np.abs(np.log((sizes + 1) / (np.median(sizes, axis=0) + 1))).sum(axis=1).argmin())
        return longest, longest if (sizes[usual] == sizes[longest]).all() else usual

    def _encode_ahead(self) -> bool:
        return False

    def _create_dispatcher(self) -> Dispatcher:
        # Under a benchmark's rules LoadGen must hear of a first token, which comes with its id.
        only_scored = self._config.mode == "accuracy" and not under_token_rules(self._config)
        for node in self._nodes:
            cast(OpenAiGeneration, node.protocol).accepts_silence = only_scored
        return Dispatcher(self._nodes, self._config.nodes, fixed_shapes=False, conversations=self._conversations)

    def _find_window(self, node: NodeSettings, send_burst: SendBurst) -> tuple[Window, int]:
        if cast(OpenAiGeneration, self._nodes[0].protocol).options.stream:
            return find_stream_window(node, send_burst)
        return super()._find_window(node, send_burst)

    def _request_for(self, node: RemoteNode, index: int) -> Request:
        protocol, turn = cast(OpenAiGeneration, node.protocol), self._conversations.prompts.conversation(index)[0]
        try:
            return node.encode.finish(protocol.request(turn.messages, protocol.limited(turn)))
        except InputError as error:
            raise InputError(f"{self.library.dataset.locate(index)} cannot be sent: {error}.") from error


def _size(turn: Turn) -> tuple[float, int]:
    return turn.input_tokens or len(text_of(turn.messages)) / _CHARACTERS_A_TOKEN, turn.output_tokens
