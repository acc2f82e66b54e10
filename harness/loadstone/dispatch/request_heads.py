"""Puts an HTTP/1.1 head before a request's body."""

from functools import lru_cache

from loadstone.dispatch.endpoint import Endpoint
from loadstone.dispatch.transport import Payload
from loadstone.protocols.pieces import LARGE_BODY_BYTES, Outbound, Pieces


class RequestHeads:
    def __init__(self, endpoint: Endpoint, method: str) -> None:
        self._endpoint, self._method = endpoint, method
        self._headers = endpoint.headers
        self._head = lru_cache(1024)(self._render)

    def payload(self, request: Outbound) -> Payload:
        path, headers, body = request
        if self._headers is not self._endpoint.headers:
            self._headers = self._endpoint.headers
            self._head.cache_clear()
        head = self._head(path, headers, size := len(body))
        if isinstance(body, Pieces):
            return [head, *body.parts]
        return [head, body] if size > LARGE_BODY_BYTES else head + body

    def _render(self, path: str, headers: tuple[tuple[str, str], ...], length: int) -> bytes:
        fields = {name.title(): value for name, value in headers} | self._endpoint.headers
        lines = [f"{name}: {value}\r\n" for name, value in fields.items()]
        request_line = f"{self._method} {self._endpoint.prefix}{path} HTTP/1.1\r\n"
        return f"{request_line}{''.join(lines)}Content-Length: {length}\r\n\r\n".encode()
