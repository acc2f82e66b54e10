"""Draws the number of candidate items in each sample."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, model_validator

from loadstone import Count, InputError, InputFile, Options, TableRows, read_lines

_KEYS_BY_LAW = {"fixed": {"count"}, "normal": {"mean", "deviation"}, "lognormal": {"median", "sigma"}, "file": {"path"}}
_Items = Annotated[Count, Field(le=65536)]


class Sizes(Options):
    model_config = ConfigDict(json_schema_extra={"type": ["object", "number"]})

    law: Literal["fixed", "normal", "lognormal", "file"] = "lognormal"
    """How a sample's item count is drawn. `items: 100` is short for a fixed 100."""
    count: _Items = 100
    """For `fixed`."""
    mean: float = Field(165, ge=1)
    """For `normal`."""
    deviation: float = Field(16, ge=0)
    """For `normal`."""
    median: float = Field(164, ge=1)
    """For `lognormal`."""
    sigma: float = Field(0.2, ge=0, le=10)
    """For `lognormal`: the deviation of the logarithm."""
    path: InputFile | None = None
    """For `file`: whole numbers, each drawn as often as it is listed."""
    most: _Items = 1024
    """`normal` and `lognormal` sizes are cut to between 1 and this."""

    @model_validator(mode="before")
    @classmethod
    def _a_number_is_fixed(cls, value: Any) -> Any:
        if isinstance(value, int | float | str):
            return {"law": "fixed", "count": value}
        return value

    @model_validator(mode="after")
    def _keys_suit_the_law(self) -> Self:
        for law, keys in _KEYS_BY_LAW.items():
            changed = [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]
            if law != self.law and changed:
                raise ValueError(f"`{changed[0]}` has no effect on {self.law} sizes. Remove it, or set law: {law}.")
        if (centre := {"normal": self.mean, "lognormal": self.median}.get(self.law, 0)) > self.most:
            raise ValueError(
                f"sizes are cut at `most`, {self.most}, which is under their middle of {centre:g}. Raise it."
            )
        if self.law == "file" and not self.path:
            raise ValueError("`law: file` needs a `path`. Add it.")
        return self

    def draw(self, samples: int, seed: int) -> NDArray[np.int64]:
        generator = np.random.default_rng(seed)
        if self.law == "fixed":
            return np.full(samples, self.count)
        if self.law == "file":
            assert self.path
            return generator.choice(_read_sizes(self.path), samples)
        if self.law == "normal":
            drawn = generator.normal(self.mean, self.deviation, samples)
        else:
            drawn = generator.lognormal(np.log(self.median), self.sigma, samples)
        return np.rint(drawn).clip(1, self.most).astype(np.int64)


def _read_sizes(path: Path) -> list[int]:
    sizes = []
    for number, word in _listed_words(path):
        if not re.fullmatch(r"\d{1,5}(\.0*)?", word) or not 1 <= float(word) <= 65536:
            raise InputError(f"{path}:{number}: '{word[:20]}' is not a size. Write one on each line, from 1 to 65536.")
        sizes.append(int(float(word)))
    if not sizes:
        raise InputError(f"{path} lists no sizes. Write a whole number on each line.")
    return sizes


def _listed_words(path: Path) -> list[tuple[int, str]]:
    """Returns the entries of a table's one column, or of a list on a single line, with their lines' numbers."""
    lines = list(read_lines(path))
    if len(lines) == 1 and '"' not in lines[0][1]:
        number, text = lines[0]
        words = [(number, word) for word in re.findall(r"[^\s,;]+", text)]
        return words[1:] if words and words[0][1].replace("_", "").isalpha() else words
    return [(number, ",".join(cell for cell in cells if cell)) for number, cells in TableRows(path).rows()]
