"""Computes each architecture for one item in plain NumPy, as its paper has it. `w` holds the weights by name."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def linear(w, name, x):
    return w[f"{name}.weight"] @ x + w.get(f"{name}.bias", 0)


def mlp(w, name, x, activation=lambda x, layer: np.maximum(x, 0), last_is_linear=True):
    layers = [layer for layer in range(0, 20, 2) if f"{name}.{layer}.weight" in w]
    for layer in layers:
        x = linear(w, f"{name}.{layer}", x)
        if layer != layers[-1] or not last_is_linear:
            x = activation(x, layer)
    return x


def pooled(weight, tables, ids):
    vectors, ids = [], list(ids)
    for rows, lookups in tables:
        vectors.append(sum(weight[:rows][ids.pop(0)] for _ in range(lookups)))
        weight = weight[rows:]
    return vectors


def dlrm(w, tables, options, dense, sparse):
    vectors = [mlp(w, "bottom", dense, last_is_linear=False), *pooled(w["embeddings.weight"], tables["sparse"], sparse)]
    x = first = np.concatenate(vectors)
    if options["interaction"] == "dot":
        x = np.array([*vectors[0], *(vectors[i] @ vectors[j] for i in range(len(vectors)) for j in range(i))])
    for layer in range(options.get("cross_layers", 0)):
        x = first * linear(w, f"cross.{layer}.up", linear(w, f"cross.{layer}.down", x)) + x
    return mlp(w, "top", x)


def wide_deep(w, tables, options, dense, sparse):
    deep = np.concatenate([dense, *pooled(w["embeddings.weight"], tables["sparse"], sparse)])
    shared = mlp(w, "top", deep, last_is_linear=False)
    heads = [(mlp if "tower" in options else linear)(w, f"towers.{n}", shared) for n in range(options.get("tasks", 1))]
    wide = linear(w, "wide_dense", dense) + sum(pooled(w["wide_sparse.weight"], tables["sparse"], sparse))
    return wide + np.concatenate(heads)


def ncf(w, tables, options, user, item):
    (p, u), (q, v) = (
        np.split(row, 2) for row in pooled(w["embeddings.weight"], tables["user"] + tables["item"], [*user, *item])
    )
    return linear(w, "head", np.concatenate([p * q, mlp(w, "top", np.concatenate([u, v]), last_is_linear=False)]))


def attend(w, query, steps):
    features = [np.concatenate([query, step, query - step, query * step]) for step in steps]
    scores = np.exp([mlp(w, "attention.scorer", x, lambda x, layer: sigmoid(x))[0] for x in features])
    return scores / scores.sum()


def evolve(w, query, steps):
    states, h = [], np.zeros(len(w["projection.bias"]))
    for step in steps:
        xr, xz, xn = np.split(w["extractor.weight_ih_l0"] @ step + w["extractor.bias_ih_l0"], 3)
        hr, hz, hn = np.split(w["extractor.weight_hh_l0"] @ h + w["extractor.bias_hh_l0"], 3)
        h = (1 - sigmoid(xz + hz)) * np.tanh(xn + sigmoid(xr + hr) * hn) + sigmoid(xz + hz) * h
        states.append(h)
    h = np.zeros_like(h)
    for state, attention in zip(states, attend(w, linear(w, "projection", query), states), strict=True):
        xu, xr, xn = np.split(linear(w, "evolution.from_input", state), 3)
        hu, hr, hn = np.split(linear(w, "evolution.from_state", h), 3)
        update = attention * sigmoid(xu + hu)
        h = (1 - update) * h + update * np.tanh(xn + sigmoid(xr + hr) * hn)
    return h


def din(w, tables, options, history, candidate, sparse):
    query, *steps = (
        np.concatenate(pooled(w["goods.weight"], tables["candidate"], ids))
        for ids in [candidate, *history]
        if ids[0] >= 0
    )
    interest = evolve(w, query, steps) if "hidden" in options else attend(w, query, steps) @ np.array(steps)
    x = np.concatenate([query, interest, *pooled(w["embeddings.weight"], tables["sparse"], sparse)])
    return mlp(w, "top", x, lambda x, layer: np.where(x > 0, x, w[f"top.{layer + 1}.weight"] * x))


FORWARD = {"dlrm": dlrm, "wide-deep": wide_deep, "mt-wide-deep": wide_deep, "ncf": ncf, "din": din, "dien": din}
