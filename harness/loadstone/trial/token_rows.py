"""Defines the further row that the records hold for a sample that generates tokens."""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from loadstone.trial.fault import UNKNOWN


class Counter(IntEnum):
    """Who counted a reply's tokens. The numbers are stored in `queries.npz`."""

    NOBODY = UNKNOWN
    SERVER = 0
    TOKENIZER = 1


class TokenRow(NamedTuple):
    # When the first and the last chunks with generated text came.
    first_token: int
    last_token: int
    chunks: int
    conversation: int
    # From 0.
    turn: int
    # The conversation's index in the data set. It replaces the index that was drawn for a later turn.
    prompt: int
    # The lengths that were asked for exactly, and the part of the input that is shared on purpose.
    asked_in: int
    asked_out: int
    shared_in: int
    tokens_in: int = UNKNOWN
    tokens_out: int = UNKNOWN
    tokens_cached: int = UNKNOWN
    # The part of `tokens_out` that was never streamed, and the UTF-8 bytes of what was.
    tokens_unseen: int = UNKNOWN
    text_bytes: int = UNKNOWN
    counter: int = Counter.NOBODY


TOKEN_TIMES = ("first_token", "last_token")
TOKEN_ROW = np.dtype([(name, "<i8" if name in TOKEN_TIMES else "<i4") for name in TokenRow._fields])
PACKED_TOKEN_ROW = struct.Struct("<" + "".join("q" if name in TOKEN_TIMES else "i" for name in TokenRow._fields))
