"""Defines the six architectures. Each takes a batch's inputs by name, and gives a logit for each item and task."""

import torch
from torch import Tensor, nn

from loadstone_suts.recommenders.blocks import Attention, AttentionalGru, CrossLayer, Embeddings, mlp
from loadstone_suts.recommenders.options import (
    DienOptions,
    DinOptions,
    DlrmOptions,
    MultiTaskOptions,
    NcfOptions,
    RecommenderOptions,
    WideDeepOptions,
)


class Dlrm(nn.Module):
    def __init__(self, options: DlrmOptions) -> None:
        super().__init__()
        self.embeddings = Embeddings(options.id_inputs()["sparse"], options.dim)
        self.bottom = mlp(options.dense, options.bottom)
        width = options.bottom[-1] + self.embeddings.width
        layers = options.cross_layers if options.interaction == "dcn" else 0
        self.cross = nn.ModuleList(CrossLayer(width, options.cross_rank) for _ in range(layers))
        self._dot = options.interaction == "dot"
        self._vectors = vectors = len(self.embeddings.tables) + 1
        pairs = vectors * (vectors - 1) // 2
        self.top = mlp(options.dim + pairs if self._dot else width, options.top, 1)

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        bottom = self.bottom(dense)
        features = first = torch.cat([bottom, self.embeddings(sparse)], 1)
        if self._dot:
            vectors = first.view(len(first), self._vectors, -1)
            rows, columns = torch.tril_indices(self._vectors, self._vectors, -1, device=first.device)
            features = torch.cat([bottom, (vectors @ vectors.mT)[:, rows, columns]], 1)
        for layer in self.cross:
            features = layer(first, features)
        logits: Tensor = self.top(features)
        return logits


class WideDeep(nn.Module):
    """Predicts one task, or has a tower for each of several."""

    def __init__(self, options: WideDeepOptions) -> None:
        super().__init__()
        tables = options.id_inputs()["sparse"]
        self.embeddings = Embeddings(tables, options.dim)
        self.wide_sparse = Embeddings(tables, options.outputs)
        self.wide_dense = nn.Linear(options.dense, options.outputs, bias=False)
        self.top = mlp(options.dense + self.embeddings.width, options.top)
        shared = options.top[-1]
        self.towers = nn.ModuleList(
            mlp(shared, options.tower, 1) if isinstance(options, MultiTaskOptions) else nn.Linear(shared, 1)
            for _ in range(options.outputs)
        )

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        shared = self.top(torch.cat([dense, self.embeddings(sparse)], 1))
        wide: Tensor = self.wide_dense(dense) + self.wide_sparse(sparse).view(len(dense), -1, len(self.towers)).sum(1)
        return wide + torch.cat([tower(shared) for tower in self.towers], 1)


class Ncf(nn.Module):
    def __init__(self, options: NcfOptions) -> None:
        super().__init__()
        tables = options.id_inputs()
        # A row holds the factorisation branch's vector, then the MLP branch's.
        self.embeddings = Embeddings(tables["user"] + tables["item"], 2 * options.dim)
        self.top = mlp(2 * options.dim, options.top)
        self.head = nn.Linear(options.dim + options.top[-1], 1)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        user_factor, user_deep, item_factor, item_deep = self.embeddings(torch.cat([user, item], 1)).chunk(4, 1)
        deep = self.top(torch.cat([user_deep, item_deep], 1))
        logits: Tensor = self.head(torch.cat([user_factor * item_factor, deep], 1))
        return logits


class Din(nn.Module):
    def __init__(self, options: DinOptions, interest: int = 0) -> None:
        super().__init__()
        tables = options.id_inputs()
        self.goods = Embeddings(tables["candidate"], options.dim)
        self.embeddings = Embeddings(tables["sparse"], options.dim) if options.tables else None
        interest = interest or self.goods.width
        self.attention = Attention(interest, options.attention)
        others = self.embeddings.width if self.embeddings else 0
        self.top = mlp(self.goods.width + interest + others, options.top, 1, nn.PReLU)

    def forward(self, history: Tensor, candidate: Tensor, sparse: Tensor | None = None) -> Tensor:
        # A user's candidates are neighbours in the batch, so each history is worked on once.
        begins = torch.ones(len(history), dtype=torch.bool, device=history.device)
        begins[1:] = (history[1:] != history[:-1]).flatten(1).any(1)
        histories, owner = history[begins], begins.cumsum(0) - 1
        real = histories[..., 0] >= 0
        used = int(real.sum(1).max())
        steps, wanted = self.goods(histories[:, :used].clamp(min=0)), self.goods(candidate)
        features = [wanted, self.interest(wanted, steps, owner, real[owner, :used])]
        if self.embeddings:
            features.append(self.embeddings(sparse))
        logits: Tensor = self.top(torch.cat(features, 1))
        return logits

    def interest(self, candidate: Tensor, steps: Tensor, owner: Tensor, real: Tensor) -> Tensor:
        steps = steps[owner]
        weights: Tensor = self.attention(candidate, steps, real)
        return (weights[:, None] @ steps)[:, 0]


class Dien(Din):
    def __init__(self, options: DienOptions) -> None:
        super().__init__(options, options.hidden)
        self.extractor = nn.GRU(self.goods.width, options.hidden, batch_first=True)
        self.projection = nn.Linear(self.goods.width, options.hidden)
        self.evolution = AttentionalGru(options.hidden)

    def interest(self, candidate: Tensor, steps: Tensor, owner: Tensor, real: Tensor) -> Tensor:
        states = self.extractor(steps)[0]
        weights = self.attention(self.projection(candidate), states[owner], real)
        state: Tensor = self.evolution(self.evolution.from_input(states)[owner], weights)
        return state


NETWORKS: dict[type[RecommenderOptions], type[nn.Module]] = {
    DlrmOptions: Dlrm,
    WideDeepOptions: WideDeep,
    MultiTaskOptions: WideDeep,
    NcfOptions: Ncf,
    DinOptions: Din,
    DienOptions: Dien,
}
