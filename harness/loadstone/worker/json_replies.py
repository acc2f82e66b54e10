"""Lets a data set that scores arrays score the JSON replies of the `http` protocol."""

from collections.abc import Iterator

from loadstone.config.schema import Config
from loadstone.protocols.json_outputs import read_outputs
from loadstone.protocols.plain_http import BODY, PlainHttp
from loadstone.sdk.dataset import Dataset
from loadstone.sdk.errors import InputError
from loadstone.sdk.signature import Arrays
from loadstone.toolkit.registry import PROTOCOLS
from loadstone.worker.library import Library


def needs_json_replies(config: Config, dataset: Dataset) -> bool:
    reads_values = dataset.json_outputs and bool(dataset.outputs)
    return reads_values and config.over_network and issubclass(PROTOCOLS.find(config.nodes.protocol), PlainHttp)


class JsonReplies:
    """Makes LoadGen's reply bytes from JSON bodies, either as they arrive or when they are scored."""

    def __init__(self, config: Config, library: Library) -> None:
        self._library = library
        self._names = [config.bind.outputs.get(name, name) for name in library.dataset.outputs]
        # Where only speed is asked for, `nodes.expect` alone decides success, and the log keeps the bodies.
        self._read_on_arrival = "accuracy" in config.modes or config.rules is not None

    def reply(self, index: int, outputs: Arrays) -> bytes:
        body = outputs[BODY].tobytes()
        return self._read(index, body) if self._read_on_arrival else body

    def for_scoring(self, logged: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        for index, reply in logged:
            try:
                yield index, reply if self._read_on_arrival else self._read(index, reply)
            except InputError as error:
                raise InputError(f"a reply cannot be scored: {error}") from error

    def _read(self, index: int, body: bytes) -> bytes:
        items = max(map(len, self._library.fetch(index).values()))
        return self._library.array_reply(index, read_outputs(body, self._names, items))
