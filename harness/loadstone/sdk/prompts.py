"""Defines the base class of a data set whose samples are conversations with a language model."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from loadstone.sdk.dataset import Dataset
from loadstone.sdk.signature import Arrays

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# As OpenAI writes it: a `role`, and a `content` that is text or a list of parts.
Message: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Turn:
    """Holds what one request adds to a conversation."""

    messages: Sequence[Message]
    # The most tokens to generate.
    output_tokens: int
    # Whether the server is asked for no fewer, either.
    exact: bool = False
    # The tokens that these messages were made to have, without the chat template. None for text that came as it is.
    input_tokens: int | None = None
    # How many of the first tokens other conversations start with too, on purpose.
    shared_tokens: int = 0
    # Further keys of the request, such as `tools`.
    body: Mapping[str, Any] = field(default_factory=dict)


def text_of(messages: Sequence[Message]) -> str:
    """Joins the messages' text, and leaves out any other part, such as an image."""
    texts = []
    for message in messages:
        content = message.get("content") or ""
        if isinstance(content, str):
            texts.append(content)
        else:
            texts += [part["text"] for part in content if part.get("type") == "text"]
    return "\n\n".join(texts)


class Prompts(Dataset):
    """Supplies conversations. Override `__len__` and `conversation`; everything else is optional."""

    # The least seconds from a reply to its conversation's next turn.
    think_time: float = 0.0
    # For a recorded trace: when each conversation began, in seconds and in order.
    times: Sequence[float] | None = None
    # The model's, if `open` found it. It counts tokens, and turns a server's token ids into text.
    tokenizer: "Tokenizer | None" = None

    @abstractmethod
    def conversation(self, index: int) -> Sequence[Turn]:
        """Returns one or more turns. It is called each time that the sample is sent, while the clock runs."""

    def begin_trial(self, salt: int) -> None:
        """Changes whatever must not be in a server's cache from before. `salt` is new, and the same in every worker."""

    def count_tokens(self, text: str) -> int | None:
        """Counts with the model's tokenizer, if there is one. It is asked only where a server gives no count."""
        return len(self.tokenizer.encode(text, add_special_tokens=False)) if self.tokenizer else None

    def sample(self, index: int) -> Arrays:
        """Gives the first turn as the input `text`, for a model that takes text and generates none."""
        return {"text": np.array([text_of(self.conversation(index)[0].messages).encode()], object)}
