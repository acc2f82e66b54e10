"""One scikit-learn model gets its own score from a CSV, in process and behind real MLServer, KServe and FastAPI."""

import csv
from pathlib import Path

import joblib
import psutil
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

import loadstone
import peer_servers
from support.servers import needs

pytestmark = pytest.mark.full

PLUGIN = """
import joblib
import loadstone

class Estimator(loadstone.Model):
    def load(self):
        self.estimator = joblib.load("model.joblib")

    def predict(self, batch):
        return {"grape": self.estimator.predict(batch["x"])}
"""
ROUTE = """
import joblib
from fastapi import FastAPI
from pydantic import BaseModel

app, estimator = FastAPI(), joblib.load("model.joblib")

class Wine(BaseModel):
    features: list[float]

@app.post("/predict")
def predict(wine: Wine):
    return {"predictions": [{"grape": int(estimator.predict([wine.features])[0])}], "version": 3}
"""


@pytest.fixture
def assert_same_score():
    wine = load_wine()
    train, test, train_labels, labels = train_test_split(wine.data, wine.target, test_size=0.5, random_state=0)
    estimator = DecisionTreeClassifier(max_depth=2, random_state=0).fit(train, train_labels)
    joblib.dump(estimator, "model.joblib")
    with Path("wine.csv").open("w", newline="") as file:
        rows = [[*row, label] for row, label in zip(test.tolist(), labels.tolist(), strict=True)]
        csv.writer(file).writerows([[*wine.feature_names, "grape"], *rows])
    own_score = 100 * estimator.score(test, labels)
    # Neither a perfect score nor chance could tell a right run from a wrong one.
    assert 60 < own_score < 100

    def check(**sections):
        dataset = {"kind": "table", "path": "wine.csv", "inputs_from": {"x": wine.feature_names}, "labels": "grape"}
        (result,) = loadstone.run({"dataset": dataset, **sections}, mode="accuracy").results
        assert result.valid and result.accuracy == pytest.approx({"top1": own_score, "coverage": 100})

    return check


def test_in_process(assert_same_score):
    Path("estimator.py").write_text(PLUGIN)
    assert_same_score(model="estimator.py:Estimator")


def test_behind_mlserver(assert_same_score, tmp_path):
    needs("mlserver-sklearn")
    with peer_servers.mlserver_sklearn(tmp_path) as ports:
        assert_same_score(nodes={"urls": ports.http})
        assert_same_score(nodes={"urls": f"grpc://{ports.grpc}", "model": "estimator"})


def test_behind_kserve(assert_same_score, tmp_path):
    needs("kserve")
    with peer_servers.kserve(tmp_path) as ports:
        sockets = [socket for child in psutil.Process().children(recursive=True) for socket in child.net_connections()]
        listening = [socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN]
        assert [address.removeprefix("::ffff:") for address in listening] == ["127.0.0.1"] * 2
        assert_same_score(nodes={"urls": ports.http})
        assert_same_score(nodes={"urls": f"grpc://{ports.grpc}", "model": "estimator"})
        assert_same_score(nodes={"urls": f"grpc://{ports.grpc}", "model": "estimator", "binary": False})
        assert_same_score(nodes={"urls": f"{ports.http}/v1/models/estimator:predict"})


def test_behind_fastapi(assert_same_score, tmp_path):
    needs("kserve")
    with peer_servers.fastapi(tmp_path, ROUTE) as url:
        body, expect = {"features": "{x}"}, {"key": "predictions[0].grape"}
        assert_same_score(nodes={"urls": f"{url}/predict", "body": body, "expect": expect})
