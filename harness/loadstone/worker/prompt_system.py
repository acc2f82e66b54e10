"""Holds what a worker does for any language model, in process or on nodes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from loadstone.dispatch.conversations import Conversations
from loadstone.protocols.openai_server import OpenAiOptions
from loadstone.sdk.dataset import Dataset
from loadstone.sdk.model import Resources
from loadstone.trial.messages import Workload
from loadstone.trial.spec import Trial
from loadstone.worker.prompt_indices import PromptIndices
from loadstone.worker.system import System

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class PromptSystem(System):
    # A data set of prompts scores it itself, against an earlier result.
    _scores_agreement = False

    @property
    def _given_body(self) -> Mapping[str, Any]:
        options = self._config.nodes.protocol_options()
        return options.body if isinstance(options, OpenAiOptions) else {}

    def begin_trial(self, trial: Trial) -> None:
        self._conversations.begin_trial(trial.salt, scoring=trial.mode == "accuracy")

    def announce(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            logging.getLogger("loadstone").warning("%s", warning)

    def describe_workload(self, name: str, resources: Resources, **network: Any) -> Workload:
        workload, times = super().describe_workload(name, resources, **network), self._indices.prompts.times
        return replace(workload, input_types=("text",), times=None if times is None else tuple(times))

    def _as_sent(self, dataset: Dataset) -> Dataset:
        self._indices = PromptIndices(dataset, self._dataset_choice.kind, self._given_body)
        self._conversations = Conversations(self._indices.prompts)
        return self._indices


def special_tokens(tokenizer: "Tokenizer | None") -> frozenset[int]:
    added = tokenizer.get_added_tokens_decoder() if tokenizer else {}
    return frozenset(number for number, token in added.items() if token.special)
