"""Decodes every sound or image once before timing, so that a damaged one is named and never sent."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from loadstone import Description, ImageRecipe, InputError, Sound, require

_Found = TypeVar("_Found")


def heard_seconds(
    model: Description,
    count: int,
    read: Callable[[int], bytes],
    locate: Callable[[int], str],
    warn: Callable[[str], None],
) -> list[float]:
    """Gives the length of each sound, as far as the model listens to it."""
    require("audio", "soundfile")
    seconds = _for_each(count, lambda index: Sound(read(index)).seconds(), locate)
    if not (longest := model.longest):
        return seconds
    if cut := [index for index, length in enumerate(seconds) if length > longest]:
        warn(
            f"{len(cut):,} sound(s) are cut short, the first at {locate(cut[0])}. The model hears only the first "
            f"{longest} s, and later words count as errors. Split them to have them heard whole."
        )
    return [min(length, longest) for length in seconds]


def image_sizes(count: int, read: Callable[[int], bytes], locate: Callable[[int], str]) -> list[tuple[int, ...]]:
    """Gives each image's height and width."""
    return _for_each(count, lambda index: ImageRecipe.decode(read(index)).shape[:2], locate)


def _for_each(count: int, inspect: Callable[[int], _Found], locate: Callable[[int], str]) -> list[_Found]:
    def named(index: int) -> _Found:
        try:
            return inspect(index)
        except (InputError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"{locate(index)}: {reason}. Replace it, or remove it from the data.") from error

    with ThreadPoolExecutor() as pool:
        return list(pool.map(named, range(count)))
