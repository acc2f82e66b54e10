"""Makes small configs that can be audited and submitted."""

from pathlib import Path

import numpy as np

from support.runs import synthetic

STATED = {
    "submitter": "Example",
    "system_name": "box",
    "status": "rdi",
    "system": dict.fromkeys(
        ["host_memory_configuration", "host_storage_capacity", "host_storage_type", "cooling"], "x"
    ),
}


def labelled(folder=".", model=None, **sections):
    np.savez(path := Path(folder, "d.npz"), x=np.eye(8, dtype="f4"), label=np.arange(8))
    return synthetic("5ms", dataset={"kind": "npz", "path": str(path)}, **sections) | (
        {"model": model} if model else {}
    )


def rehearsal(folder=".", **sections):
    return labelled(
        folder, rules={"round": "v6.1", "benchmark": "resnet"}, submission={**STATED, "rehearsal": True}, **sections
    )
