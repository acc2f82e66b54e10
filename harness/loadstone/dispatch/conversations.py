"""Chooses what each request to a language model says: a conversation's next turn, or else a new one's first."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter_ns

from loadstone.sdk.prompts import Message, Prompts, Turn
from loadstone.trial.fault import UNKNOWN
from loadstone.trial.token_rows import TokenRow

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

    def row(self, turn: Turn, first_token: int, last_token: int, chunks: int) -> TokenRow:
        """Start the record of the turn that was just sent."""
        return TokenRow(
            first_token=first_token,
            last_token=last_token,
            chunks=chunks,
            conversation=self.number,
            turn=self.position,
            prompt=self.index,
            asked_in=turn.input_tokens or UNKNOWN,
            asked_out=turn.output_tokens if turn.exact else UNKNOWN,
            shared_in=turn.shared_tokens,
        )


class Conversations:
    """Keeps the conversations that wait for their next turn. Use it on one thread at a time.

    A driver says when each request is due, so the rate asked for is one of requests, whichever turns they are.
    """

    def __init__(self, prompts: Prompts) -> None:
        self.prompts = prompts
        self.think_time = round(prompts.think_time * 1e9)
        self._waiting: deque[Conversation] = deque()
        self._begun = 0
        self._scoring = self._warned = False

    def begin_trial(self, salt: int, *, scoring: bool) -> None:
        """For `scoring`, only first turns are sent, since an accuracy log has one reply for each sample."""
        self._waiting.clear()
        self._begun, self._scoring = 0, scoring
        self.prompts.begin_trial(salt)

    def next(self, drawn: int) -> Conversation:
        if self._waiting and self._waiting[0].resumes <= perf_counter_ns():
            return self._waiting.popleft()
        turns = self.prompts.conversation(drawn)
        self._begun += 1
        return Conversation(self._begun - 1, drawn, turns, list(turns[0].messages))

    def turn(self, conversation: Conversation) -> Turn:
        turn = conversation.turns[conversation.position]
        if not self._scoring:
            return turn
        # A reply that is held to a length goes on past its answer, and a sampled one differs each time.
        return replace(turn, exact=False, body={"temperature": 0, **turn.body})

    def answered(self, conversation: Conversation, answer: bytes | bytearray) -> bool:
        """Says whether the conversation goes on. One whose request failed never comes here, and so ends."""
        if self._scoring or conversation.position + 1 == len(conversation.turns):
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
