"""Makes small recommenders and opens their data sets."""

from pathlib import Path

from loadstone.config.loading import Flags, load_run_config

DLRM = {"kind": "dlrm", "tables": [{"count": 26, "rows": 50, "lookups": 2}], "dense": 13, "bottom": [4], "top": [4]}
NCF = {"kind": "ncf", "users": 2, "items": 4, "top": [4]}
DIN = {"kind": "din", "items": 20, "categories": 5, "history": 2, "top": [4]}
ROW = "\t".join(["1", "3", "", "-1", *["0"] * 10, "68fd1e64", *[""] * 25])


def opened(model, content=None, **dataset):
    if content is not None:
        Path("data").write_bytes(content if isinstance(content, bytes) else content.encode())
        dataset["path"] = "data"
    config = load_run_config({"model": model, "dataset": dataset}, Flags()).config
    data = config.dataset.create()
    data.open(config.model.create().describe())
    return data
