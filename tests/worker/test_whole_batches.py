import json
import struct
from pathlib import Path

import numpy as np

import loadstone
from support.runs import saved_records

MODEL = """
import loadstone, numpy

class Counted(loadstone.Dataset):
    def __len__(self):
        return 200

    def sample(self, index):
        return {"x": numpy.array([[index, -index]], "<i2")}

class Sorted(loadstone.Model):
    def length(self, sample):
        return int(sample["x"][0, 0]) % 7

    def predict(self, batch):
        x = batch["x"]
        return {"reversed": x[:, ::-1], "half": numpy.asfortranarray(x / 2), "odd": x[:, 0] % 2 == 1}
"""


def test_a_large_batch_logs_each_samples_own_bytes_and_records_its_own_row():
    Path("own.py").write_text(MODEL)
    config = {"model": "own.py:Sorted", "dataset": "own.py:Counted", "engine": {"max_batch": 64}, "mode": "accuracy"}
    loadstone.run(config, out="out")
    logged = json.loads(Path("out/Offline/accuracy/mlperf_log_accuracy.json").read_text())
    assert {entry["qsl_idx"]: bytes.fromhex(entry["data"]) for entry in logged} == {
        index: struct.pack("<hhdd?", -index, index, index / 2, -index / 2, index % 2) for index in range(200)
    }
    records = saved_records(mode="accuracy")
    assert sorted(records["index"]) == list(range(200)) and (records["items"] == 1).all()
    assert sorted(records["batch"]) == [8] * 8 + [64] * 192 and not records["retries"].any()
    assert (records["issued"] + records["queue"] + records["compute"] <= records["done"]).all()
    assert np.all(records["queue"] > 0)
