"""Defines each recommender's shape, and the embedding tables that follow from it."""

import math
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from loadstone import Count, InputFile, Options, Table
from loadstone_suts.runtimes.devices import Device

# Scaling a small table saves no memory, and would only make its ids collide.
_UNSCALED_ROWS = 1000

_Width: TypeAlias = Annotated[Count, Field(le=65536)]
_Widths: TypeAlias = Annotated[list[_Width], Field(min_length=1, max_length=64)]


class TableGroup(Options):
    rows: Count
    count: Annotated[Count, Field(le=4096)] = 1
    lookups: Annotated[Count, Field(le=4096)] = 1


_Groups: TypeAlias = Annotated[list[TableGroup], Field(min_length=1)]


class RecommenderOptions(Options):
    dim: _Width = 32
    """The width of an embedding."""
    table_scale: float = Field(1, gt=0, le=100)
    """Multiplies each table's rows, but shrinks none below 1,000."""
    checkpoint: InputFile | None = None
    """A safetensors file, such as `scripts/train` writes. Without it, seeded weights."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same seed gives the same weights."""
    device: Device = "auto"
    """`cpu`, `cuda` (every visible GPU, each with all the tables) or `cuda:N`. `auto` takes the GPUs."""
    precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    """Of the tables and the layers alike."""

    def id_inputs(self) -> dict[str, list[Table]]:
        """Maps each input that holds ids to the tables that its last axis runs through."""
        return {}

    def table_values(self) -> int:
        """Counts the numbers that all the embedding tables hold."""
        return self.dim * sum(table.rows for tables in self.id_inputs().values() for table in tables)

    def scaled(self, groups: list[TableGroup]) -> list[Table]:
        return [
            Table(max(math.ceil(group.rows * self.table_scale), min(group.rows, _UNSCALED_ROWS)), group.lookups)
            for group in groups
            for _ in range(group.count)
        ]


class FeatureOptions(RecommenderOptions):
    tables: _Groups
    """Groups of tables, such as `[{count: 8, rows: 4000000, lookups: 80}]`. A table's lookups are summed."""
    dense: _Width
    """How many dense features an item has."""
    top: _Widths
    """The hidden widths of the final MLP."""

    def id_inputs(self) -> dict[str, list[Table]]:
        return {"sparse": self.scaled(self.tables)}


class DlrmOptions(FeatureOptions):
    bottom: _Widths
    """The widths of the MLP on the dense features."""
    interaction: Literal["concat", "dot", "dcn"] = "concat"
    """`concat`, pairwise `dot` products, or DCN-v2's low-rank cross layers (`dcn`)."""
    cross_layers: Annotated[Count, Field(le=64)] = 3
    """For `dcn`, the number of layers."""
    cross_rank: _Width = 512
    """For `dcn`, their rank."""

    @model_validator(mode="after")
    def _same_width(self) -> Self:
        if self.interaction == "dot" and self.bottom[-1] != self.dim:
            raise ValueError(f"`dot` needs `bottom` to end in `dim`, {self.dim}, not {self.bottom[-1]}. Change one.")
        return self


class WideDeepOptions(FeatureOptions):
    def table_values(self) -> int:
        # The wide part adds a value to each row for each output.
        return super().table_values() // self.dim * (self.dim + self.outputs)

    @property
    def outputs(self) -> int:
        return 1


class MultiTaskOptions(WideDeepOptions):
    top: _Widths
    """The widths of the MLP that the tasks share."""
    tower: _Widths
    """The hidden widths of each task's own MLP."""
    tasks: Annotated[Count, Field(le=64)] = 2
    """How many probabilities an item gets. Data sets score the first."""

    @property
    def outputs(self) -> int:
        return self.tasks


class NcfOptions(RecommenderOptions):
    users: Count
    """The rows of each of the two user tables."""
    items: Count
    """The rows of each of the two item tables."""
    top: _Widths
    """The widths of the MLP branch."""

    def id_inputs(self) -> dict[str, list[Table]]:
        return {"user": self.scaled([TableGroup(rows=self.users)]), "item": self.scaled([TableGroup(rows=self.items)])}

    def table_values(self) -> int:
        return 2 * super().table_values()


class DinOptions(RecommenderOptions):
    items: Count
    """The rows of the item table, which the history and the candidate share."""
    categories: Count
    """The rows of the category table, likewise."""
    history: Annotated[Count, Field(le=4096)]
    """The longest history. Shorter ones end in -1."""
    tables: list[TableGroup] = Field(default_factory=list)
    """Tables for the profile and the context, such as `[{rows: 1000000, lookups: 3}]`."""
    attention: _Widths = Field(default_factory=lambda: [80, 40])
    """The hidden widths of the attention scorer; 80 and 40 unless set."""
    top: _Widths
    """The hidden widths of the final MLP."""

    def id_inputs(self) -> dict[str, list[Table]]:
        goods = self.scaled([TableGroup(rows=self.items), TableGroup(rows=self.categories)])
        inputs = {"history": goods, "candidate": goods}
        if self.tables:
            inputs["sparse"] = self.scaled(self.tables)
        return inputs

    def table_values(self) -> int:
        # The history and the candidate share their tables, so those count once.
        return super().table_values() - self.dim * sum(table.rows for table in self.id_inputs()["history"])


class DienOptions(DinOptions):
    hidden: _Width = 64
    """The width of both recurrent states."""
