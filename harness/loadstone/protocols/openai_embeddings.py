"""Speaks OpenAI's embeddings route, as the protocol `openai-embeddings`."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from loadstone.protocols.json_values import parse_reply, to_array
from loadstone.protocols.openai_server import OpenAiServer
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import JSON_HEADERS, Ask, Request
from loadstone.sdk.signature import Arrays, Signature, Tensor


class OpenAiEmbeddings(OpenAiServer):
    """Sends the input `text` to an OpenAI-style embeddings route, and gives the output `embedding`."""

    route = "/embeddings"
    task = "embedder"

    def signature(self, ask: Ask, described: Signature) -> Signature:
        return Signature(inputs={"text": Tensor(dtype="bytes")})

    def encode(self, sample: Arrays) -> Request:
        texts = [text.decode() for text in sample["text"]]
        body = {"model": self.model, "input": texts[0] if len(texts) == 1 else texts, **self.options.body}
        return self.path, JSON_HEADERS, orjson.dumps(body)

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        try:
            entries = sorted(parse_reply(body)["data"], key=lambda entry: entry.get("index", 0))
            embeddings = np.stack([_vector(entry["embedding"]) for entry in entries])
        except (KeyError, TypeError, AttributeError, ValueError):
            raise InputError(f"the reply holds no embeddings of one length; it starts {body[:80]!r}.") from None
        if not np.isfinite(embeddings).all():
            raise InputError("the reply's embeddings are not all finite.")
        return {"embedding": embeddings}


def _vector(embedding: Any) -> NDArray[Any]:
    if isinstance(embedding, str):
        return np.frombuffer(base64.b64decode(embedding, validate=True), "<f4")
    return to_array("embedding", embedding, "float32")
