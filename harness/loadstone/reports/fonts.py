"""Finds installed fonts for a user's text. Importing this loads matplotlib."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from matplotlib import font_manager


def fonts_for(text: str) -> tuple[list[str], str]:
    """Find font families that can draw the text, the usual one first, and the characters that none has."""
    # Spaces, line breaks and marks of direction need no glyph.
    lacking = [letter for letter in dict.fromkeys(text) if unicodedata.category(letter) not in ("Zs", "Cc", "Cf")]
    families: list[str] = []
    for family in _families():
        try:
            font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        except (OSError, RuntimeError):
            continue
        rest = [letter for letter in lacking if not font.get_char_index(ord(letter))]
        if not families or rest != lacking:
            families.append(family)
        lacking = rest
        if not lacking:
            break
    return families, "".join(lacking)


def _families() -> Iterator[str]:
    yield "sans-serif"
    manager = font_manager.fontManager
    # Its cached list lacks any font that was installed since the list was made.
    for file in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, NotImplementedError, ValueError):
            manager.addfont(file)
    # The Last Resort font has every character, as a box.
    yield from sorted({font.name for font in manager.ttflist if not font.name.startswith("Last Resort")})
