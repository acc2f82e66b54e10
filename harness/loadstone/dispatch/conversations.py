"""Chooses what each request to a language model says: a conversation's next turn, or else a new one's first."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter_ns

from loadstone.sdk.prompts import Message, Prompts, Turn

# A sample of a `Prompts` data set holds only its index, under this name. Its text is made as it is sent.
PROMPT_INDEX = "$prompt"


@dataclass(slots=True)
class Conversation:
    number: int
    # In the data set.
    index: int
    turns: Sequence[Turn]
    # All that has been said, up to the turn that is next to be sent or answered.
    messages: list[Message]
    position: int = 0
    resumes: int = 0


class Conversations:
    """Keeps the conversations that wait for their next turn. Use it only on the dispatcher's thread, or between trials.

    A driver says when each request is due, so the rate asked for is one of requests, whichever turns they are.
    """

    def __init__(self, prompts: Prompts) -> None:
        self.prompts = prompts
        self.think_time = round(prompts.think_time * 1e9)
        self._waiting: deque[Conversation] = deque()
        self._begun = 0
        self._continuing = self._warned = False

    def begin_trial(self, salt: int, *, continuing: bool) -> None:
        """Without `continuing`, only first turns are sent."""
        self._waiting.clear()
        self._begun, self._continuing = 0, continuing
        self.prompts.begin_trial(salt)

    def next(self, drawn: int) -> Conversation:
        if self._waiting and self._waiting[0].resumes <= perf_counter_ns():
            return self._waiting.popleft()
        turns = self.prompts.conversation(drawn)
        self._begun += 1
        return Conversation(self._begun - 1, drawn, turns, list(turns[0].messages))

    def answered(self, conversation: Conversation, answer: bytes | bytearray) -> bool:
        """Says whether the conversation goes on. One whose request failed never comes here, and so ends."""
        if not self._continuing or conversation.position + 1 == len(conversation.turns):
            return False
        if not answer and not self._warned:
            self._warned = True
            logging.getLogger("loadstone").warning(
                "Some replies were only reasoning or tool calls. Later turns carry those as empty messages, and so "
                "have a shorter context than a real client's."
            )
        conversation.position += 1
        conversation.messages.append({"role": "assistant", "content": answer.decode()})
        conversation.messages += conversation.turns[conversation.position].messages
        conversation.resumes = perf_counter_ns() + self.think_time
        self._waiting.append(conversation)
        return True
