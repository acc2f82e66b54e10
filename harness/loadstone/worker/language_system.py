"""Sets a worker up for a language model that is on nodes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from loadstone.config.schema import Config
from loadstone.dispatch.conversations import PROMPT_INDEX, Conversations
from loadstone.dispatch.dispatcher import Dispatcher
from loadstone.dispatch.remote_node import RemoteNode
from loadstone.dispatch.windows import SendBurst, find_stream_window
from loadstone.protocols.openai_generation import OpenAiGeneration
from loadstone.sdk.dataset import Dataset
from loadstone.sdk.errors import InputError
from loadstone.sdk.prompts import Prompts, Turn, text_of
from loadstone.sdk.protocol import Request
from loadstone.sdk.signature import Arrays
from loadstone.toolkit.registry import PROTOCOLS
from loadstone.trial.dispatch_settings import GenerationSettings, NodeSettings, Window
from loadstone.trial.spec import Trial
from loadstone.worker.remote_system import RemoteSystem

# Only to rank prompts whose tokens nobody has counted.
_CHARACTERS_A_TOKEN = 4


def generates(config: Config) -> bool:
    return config.over_network and issubclass(PROTOCOLS.find(config.nodes.protocol), OpenAiGeneration)


class LanguageSystem(RemoteSystem):
    def __init__(self, config: Config, sweeping: bool) -> None:
        if config.nodes.batch > 1:
            raise InputError(f"nodes.batch: a request of {config.nodes.protocol} holds one conversation. Remove it.")
        super().__init__(config, sweeping)
        protocol, dispatch = cast(OpenAiGeneration, self._nodes[0].protocol), self.workload.dispatch
        assert dispatch is not None
        # A server that failed its first sample has not shown whether it counts.
        counted = self._probe.counted or bool(self._failing)
        generation = GenerationSettings(
            protocol.model, protocol.options.stream, counted, protocol.template_tokens, self._most_output_tokens
        )
        times = self._conversations.prompts.times
        self.workload = replace(
            self.workload,
            name=self.workload.name if config.rules else f"{protocol.model} at {', '.join(config.nodes.urls)}",
            dispatch=replace(dispatch, generation=generation),
            checks_sent=self.workload.checks_sent
            + sum(cast(OpenAiGeneration, node.protocol).probes for node in self._nodes),
            times=None if times is None else tuple(times),
        )

    def begin_trial(self, trial: Trial) -> None:
        # An accuracy log needs each sample's own reply under its index.
        self._conversations.begin_trial(trial.salt, continuing=trial.mode == "performance")

    def announce(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            logging.getLogger("loadstone").warning("%s", warning)

    def _as_sent(self, dataset: Dataset) -> Dataset:
        if not isinstance(dataset, Prompts):
            raise InputError(
                f"{self._config.nodes.protocol} sends prompts, and the data set '{self._dataset_choice.kind}' has "
                "none. Set dataset.kind to `prompts`, for a file, or to `synthetic-prompts`."
            )
        self._conversations = Conversations(dataset)
        return _Indices(dataset)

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


class _Indices(Dataset):
    """Stands in for prompts with their indices, so that no text is held for a sample that is not being sent."""

    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self.metrics, self.generated = prompts.metrics, prompts.generated

    def __len__(self) -> int:
        return len(self._prompts)

    def sample(self, index: int) -> Arrays:
        return {PROMPT_INDEX: np.array([index])}

    def locate(self, index: int) -> str:
        return self._prompts.locate(index)

    def reply(self, index: int, outputs: Arrays) -> bytes:
        return self._prompts.reply(index, outputs)

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        return self._prompts.score(replies, folder)

    def fingerprint(self) -> str | None:
        return self._prompts.fingerprint()


def _size(turn: Turn) -> tuple[float, int]:
    return turn.input_tokens or len(text_of(turn.messages)) / _CHARACTERS_A_TOKEN, turn.output_tokens
