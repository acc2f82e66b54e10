"""Speaks OpenAI's transcriptions route, as the protocol `openai-transcriptions`."""

from collections.abc import Mapping

import numpy as np

from loadstone.protocols.http_bodies import File, multipart_body
from loadstone.protocols.json_values import parse_reply
from loadstone.protocols.openai_server import OpenAiServer
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import Ask, Request
from loadstone.sdk.signature import Arrays, Signature, Tensor


class OpenAiTranscriptions(OpenAiServer):
    """Sends the file `audio` to an OpenAI-style transcriptions route, and gives the output `transcript`."""

    route = "/audio/transcriptions"
    task = "speech"

    def signature(self, ask: Ask, described: Signature) -> Signature:
        return Signature(inputs={"audio": Tensor(dtype="bytes")})

    def encode(self, sample: Arrays) -> Request:
        if len(sample["audio"]) != 1:
            raise InputError("a request of openai-transcriptions holds one sound. Remove nodes.batch")
        content_type, body = multipart_body(
            {"file": File(sample["audio"][0]), "model": self.model, **self.options.body}
        )
        return self.path, (("Content-Type", content_type),), body

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        if self.options.body.get("response_format") == "text":
            return {"transcript": np.array([body.strip()], object)}
        if not isinstance(text := parse_reply(body).get("text"), str):
            raise InputError(f"the reply holds no `text`; it starts {body[:80]!r}.")
        return {"transcript": np.array([text.encode()], object)}
