"""Generates a recommender's samples as the `recommendation` data set."""

from typing import Literal

from pydantic import Field

from loadstone import Arrays, Count, Description, InputError, Options, fingerprint
from loadstone_datasets.recommendation.base import ClickDataset, generate
from loadstone_datasets.recommendation.sizes import Sizes


class GeneratedOptions(Options):
    count: Count = Field(256, le=10**7)
    """The number of distinct samples."""
    items: Sizes = Sizes()
    ids: Literal["uniform", "zipf"] = "uniform"
    """How ids are drawn, afresh for every item."""
    zipf_exponent: float = Field(1.05, gt=0, le=10)
    """The k-th most popular row is drawn in proportion to k to the minus this."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same samples."""


class Generated(ClickDataset):
    """Generated requests for any recommender, each with its own number of candidates."""

    Options = GeneratedOptions
    options: GeneratedOptions
    generated = True

    def open(self, model: Description) -> None:
        if not model.tables:
            raise InputError(f"the model {model.name} describes no embedding tables. Set dataset.kind: synthetic.")
        self.warn(f"The inputs are generated, with {self.options.ids} ids. Real ones may use the caches otherwise.")
        self._model, self._sizes = model, self.options.items.draw(self.options.count, self.options.seed)
        self.choose_metrics(model, labelled=False)
        self.limit_memory(model, int(self._sizes.mean()))

    def __len__(self) -> int:
        return len(self._sizes)

    def sample(self, index: int) -> Arrays:
        options = self.options
        exponent = options.zipf_exponent if options.ids == "zipf" else None
        return generate(self._model, self._sizes[index], [options.seed, index], exponent)

    def fingerprint(self) -> str:
        return fingerprint(self.options.model_dump(), self._model.tables)
