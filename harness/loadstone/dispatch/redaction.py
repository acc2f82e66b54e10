"""Finds secrets in text from a server, however it escaped, encoded or cut them, and masks them."""

import base64
import html
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from urllib.parse import unquote_to_bytes

MASK = "[hidden]"

# Any run of this many of a secret's characters is masked, wherever it stands.
_FRAGMENT = 8
# A secret's start is masked from this length on. A shorter secret is masked only as a whole word.
_START = 6
# And from this length on, where the text breaks off after it.
_CUT_START = 2
# A shorter word of a secret, or a shorter encoding, would match by chance.
_SHORTEST_PART = 4
# A proxy may quote as JSON what a server has put in a URL, and a repr of ours then escapes it once more.
_MOST_LAYERS = 4

_ESCAPE = re.compile(
    r"(?:%|\\x)(?P<byte>[0-9a-fA-F]{2})|\\u(?P<unit>[0-9a-fA-F]{4})|\\(?P<octal>[0-3][0-7]{2})"
    r"|\\(?P<space>[nrt])|\\(?P<itself>[^\w\s])|&#?\w{1,10};"
)
# A form writes a space as a plus, and some servers change the case.
_FOLD = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ+", "abcdefghijklmnopqrstuvwxyz ")
# A status is ours to say, even if a secret has the same digits.
_WORD_START, _WORD_END = r"(?<![a-z0-9])(?!(?<=http )\d{3}: )", "(?![a-z0-9])"
# Perhaps the stump of an escape, and then the end of the text or of a quotation.
_CUT = r"(?=(?:[%&\\][\\#\w]{0,5})?(?:\Z|['\"]|\.\.\.|\u2026|\*))"
_SCHEME = re.compile(r"(?i)^(bearer|basic|token|api-?key|key) +")


@dataclass(frozen=True)
class _Reading:
    """Holds a text with some layers of escapes undone."""

    text: str
    # Where each character, and lastly the end, lies in the original.
    places: Sequence[int]


@dataclass(frozen=True)
class _Traces:
    """Holds the fragments and patterns that give secrets away, in folded case."""

    fragments: frozenset[str] = frozenset()
    patterns: frozenset[re.Pattern[str]] = frozenset()


class Secrets(logging.Filter):
    """Remembers the secrets that were sent to servers. As a filter, it masks them in a logger's messages."""

    def __init__(self) -> None:
        super().__init__()
        # Replaced whole, since another thread adds each renewed token.
        self._traces = _Traces()

    def add(self, value: str, name: str = "") -> None:
        """Masks this value from now on. `name` is the header or parameter that carries it."""
        fragments, patterns = set(self._traces.fragments), set[str]()
        for secret in _parts(value):
            if re.fullmatch(r"\d\d|.", secret):
                # In most messages this is a count, a time or a unit.
                patterns |= _quoted_or_named(secret.translate(_FOLD), name.translate(_FOLD))
                continue
            for form in (form.translate(_FOLD) for form in _spellings(secret)):
                fragments |= _fragments(form)
                patterns |= _patterns(form)
            for form in (form.translate(_FOLD) for form in _encodings(secret)):
                fragments |= _fragments(form)
                if _SHORTEST_PART <= len(form) < _FRAGMENT:
                    patterns.add(f"({re.escape(form)})")
        self._traces = _Traces(frozenset(fragments), self._traces.patterns | set(map(re.compile, patterns)))

    def hide(self, text: str) -> str:
        return _hide(text, self._traces) if self._traces.patterns else text

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.hide(record.getMessage()), ()
        return True


# One for the process, so that a message is masked whichever node it is about.
SECRETS = Secrets()


def redact(text: str) -> str:
    """Gives the text with no secret in it, and nothing that a terminal would obey."""
    # UTF-16 that was read as UTF-8, or shown as bytes, has a NUL beside each letter.
    text = SECRETS.hide(text.replace("\0", "").replace("\\x00", ""))
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def _parts(value: str) -> set[str]:
    """Gives the value, and those pieces of it that a server may parse out and quote alone."""
    bare = _SCHEME.sub("", value.strip())
    wholes = {bare}
    if value.lower().startswith("basic "):
        with suppress(ValueError):
            login = base64.b64decode(bare).decode()
            wholes |= {login, login.partition(":")[2]}
    # A cookie's names are no secret.
    words = {word.strip('"') for whole in wholes for word in re.split(r"(?:^|[\s;,]+)(?:[\w-]+=(?=[^=]))?|:", whole)}
    return (wholes | {word for word in words if len(word) >= _SHORTEST_PART}) - {""}


def _spellings(secret: str) -> set[str]:
    """Gives the secret as a server may read it: with what look like escapes undone, or its UTF-8 a byte at a time."""
    return {reading.text for text in (secret, secret.encode().decode("latin-1")) for reading in _readings(text)}


def _encodings(secret: str) -> Iterator[str]:
    for raw in {secret.encode(), unquote_to_bytes(secret)}:
        yield raw.hex()
        # Within a longer text, base64 depends on the offset. A character at each end may hold a neighbour's bits.
        for offset in range(3):
            first, last = (offset * 4 + 2) // 3, (offset + len(raw)) * 4 // 3
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                yield encode(bytes(offset) + raw).decode()[first:last]


def _fragments(form: str) -> set[str]:
    return {form[start : start + _FRAGMENT] for start in range(len(form) - _FRAGMENT + 1)}


def _patterns(form: str) -> set[str]:
    """Makes patterns for what is too short to be a fragment. The first group of each is what to mask."""
    whole_word = f"{_WORD_START}({re.escape(form)}){_WORD_END}"
    patterns = {_any_start(form, _START) if len(form) >= _START else whole_word}
    if len(form) > _CUT_START:
        patterns.add(_WORD_START + _any_start(form, _CUT_START) + _CUT)
    return patterns


def _any_start(form: str, shortest: int) -> str:
    """Makes a group that matches the longest start of the form that it can, up to a fragment's length."""
    lengths = range(min(len(form), _FRAGMENT), shortest - 1, -1)
    return f"({'|'.join(re.escape(form[:length]) for length in lengths)})"


def _quoted_or_named(form: str, name: str) -> set[str]:
    names = "|".join(re.escape(word) for word in (name, "key", "token", "secret", "password") if word)
    group = f"({re.escape(form)})"
    return {rf"(?:{names})\W{{1,6}}{group}{_WORD_END}", rf"['\"]{group}['\"]"}


# An overloaded server repeats one message thousands of times a second, and this runs in the timed path.
@lru_cache(256)
def _hide(text: str, traces: _Traces) -> str:
    hidden = [False] * len(text)
    for reading in _readings(text):
        for start, end in _secret_spans(reading.text.translate(_FOLD), traces):
            start, end = reading.places[start], reading.places[end]
            hidden[start:end] = [True] * (end - start)
    pieces, start = [], 0
    for masked, run in groupby(hidden):
        end = start + len(list(run))
        pieces.append(MASK if masked else text[start:end])
        start = end
    return "".join(pieces)


def _secret_spans(text: str, traces: _Traces) -> Iterator[tuple[int, int]]:
    for start in range(len(text) - _FRAGMENT + 1):
        if text[start : start + _FRAGMENT] in traces.fragments:
            yield start, start + _FRAGMENT
    for pattern in traces.patterns:
        yield from (found.span(1) for found in pattern.finditer(text))


def _readings(text: str) -> Iterator[_Reading]:
    """Yields the text as it stands, and then with each further layer of escapes undone."""
    reading = _Reading(text, range(len(text) + 1))
    yield reading
    for _ in range(_MOST_LAYERS):
        if not _ESCAPE.search(reading.text):
            return
        yield (reading := _unescaped(reading))


def _unescaped(reading: _Reading) -> _Reading:
    pieces, places, done = [], list[int](), 0
    for escape in _ESCAPE.finditer(reading.text):
        if len(meant := _meaning(escape)) == 1:
            pieces += [reading.text[done : escape.start()], meant]
            places += reading.places[done : escape.start() + 1]
            done = escape.end()
    return _Reading("".join([*pieces, reading.text[done:]]), [*places, *reading.places[done:]])


def _meaning(escape: re.Match[str]) -> str:
    if digits := escape["byte"] or escape["unit"]:
        return chr(int(digits, 16))
    if escape["octal"]:
        return chr(int(escape["octal"], 8))
    if escape["space"]:
        return " "
    return escape["itself"] or html.unescape(escape[0])
