"""Defines the layers that the recommenders share."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from loadstone import Table


class Embeddings(nn.Module):
    """Keeps several tables in one array, so that all their lookups are one kernel."""

    first_rows: Tensor

    def __init__(self, tables: Sequence[Table], dim: int) -> None:
        super().__init__()
        self.tables = list(tables)
        self.width = len(tables) * dim
        self.weight = nn.Parameter(torch.empty(sum(table.rows for table in tables), dim))
        lookups = [table.lookups for table in tables]
        starts = accumulate((table.rows for table in tables), initial=0)
        index_type = torch.int32 if len(self.weight) < 2**31 else torch.int64
        first_rows = [start for start, count in zip(starts, lookups, strict=False) for _ in range(count)]
        # Saved with the weights, so that a checkpoint whose tables are cut elsewhere is noticed.
        self.register_buffer("first_rows", torch.tensor(first_rows, dtype=index_type, device="cpu"))
        self._bag_starts = torch.tensor([0, *accumulate(lookups[:-1])], dtype=index_type, device="cpu")

    def forward(self, ids: Tensor) -> Tensor:
        """Maps [..., all lookups] to [..., tables * dim]."""
        rows, lookups = ids + self.first_rows, ids.shape[-1]
        if lookups == len(self.tables):
            return functional.embedding(rows, self.weight).flatten(-2)
        if self._bag_starts.device != rows.device:
            self._bag_starts = self._bag_starts.to(rows.device)
        items = torch.arange(0, rows.numel(), lookups, dtype=rows.dtype, device=rows.device)
        bags = (items[:, None] + self._bag_starts).flatten()
        return functional.embedding_bag(rows.flatten(), self.weight, bags, mode="sum").view(*ids.shape[:-1], -1)


def mlp(
    inputs: int, widths: Sequence[int], outputs: int = 0, activation: Callable[[], nn.Module] = lambda: nn.ReLU(True)
) -> nn.Sequential:
    """Builds activated layers of these widths and then, if asked for, a linear one."""
    layers = [layer for pair in pairwise([inputs, *widths]) for layer in (nn.Linear(*pair), activation())]
    if outputs:
        layers.append(nn.Linear(widths[-1], outputs))
    return nn.Sequential(*layers)


class CrossLayer(nn.Module):
    """Applies DCN-v2's low-rank cross."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, rank, bias=False), nn.Linear(rank, width)

    def forward(self, first: Tensor, previous: Tensor) -> Tensor:
        return torch.addcmul(previous, first, self.up(self.down(previous)))


class Attention(nn.Module):
    """Weighs each step of a history by its bearing on the candidate. The weights of real steps sum to one."""

    def __init__(self, width: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.scorer = mlp(4 * width, widths, 1, nn.Sigmoid)

    def forward(self, candidate: Tensor, steps: Tensor, real: Tensor) -> Tensor:
        query = candidate[:, None].expand_as(steps)
        scores: Tensor = self.scorer(torch.cat([query, steps, query - steps, query * steps], -1))[..., 0]
        return scores.masked_fill(~real, -torch.inf).softmax(-1)


class AttentionalGru(nn.Module):
    """Scales a GRU's update gate by attention, so a step of weight zero changes nothing. This is DIEN's AUGRU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input, self.from_state = nn.Linear(width, 3 * width), nn.Linear(width, 3 * width, bias=False)

    def forward(self, projected: Tensor, weights: Tensor) -> Tensor:
        """Returns the last state. `projected` is `from_input` of each step, which a user's candidates can share."""
        width = self.from_state.in_features
        state = projected.new_zeros(len(projected), width)
        for step, weight in zip(projected.unbind(1), weights[..., None].unbind(1), strict=True):
            recurrent = self.from_state(state)
            update, reset = (step[:, : 2 * width] + recurrent[:, : 2 * width]).sigmoid().chunk(2, 1)
            proposed = torch.addcmul(step[:, 2 * width :], reset, recurrent[:, 2 * width :]).tanh()
            state = torch.lerp(state, proposed, weight * update)
        return state
